"""What `check` says of a script that uses the methods of Java's String."""

import pytest

from metroline.scripts.rhino import differences


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        *(
            (f"text.replaceAll({pattern}, '')", "replaceAll(/pattern/g")
            for pattern in (r"'\\s+'", r'"\\."', "'[^0-9]'", "'^0'", "' +'", "'-|/'", "'0{2}'")
        ),
        (r"""a.replaceAll("'", '').replaceAll('\\D', '')""", "replaceAll(/pattern/g"),
        ("text.contains('x')", "includes()"),
        ("if (text.length() > 3) {}", "without brackets"),
        ("text?.isEmpty()", ".length === 0"),
        ("text.matches('[A-Z]+')", ".test(text)"),
        ("text.replaceFirst('0', '')", "replace(/pattern/"),
        ("a.compareTo(b)", "< and >"),
        ("Java.type('java.util.UUID')", "Java cannot be called"),
    ],
)
def test_a_java_method_is_warned_of_with_what_to_write(code, advice):
    [(line, text)] = differences(f"/* one\ntwo */ {code}")
    assert line == 2 and advice in text
    assert list(differences(f"// {code}\n/* {code} */")) == []


@pytest.mark.parametrize(
    "code",
    [
        *(
            f"text.replaceAll({plain}, '')"
            for plain in ("' '", "'.'", "'+'", "'|'", "'$'", r"'\\'", r"'\n'", "'{name}'", "'**'")
        ),
        r"text.replaceAll(/\s+/g, '[a]'); text.length; text.includes('.contains(')",
        "class Range { contains(x) { return x } }; range.contains(1)",
        "const list = {isEmpty: () => true}; list.isEmpty()",
    ],
)
def test_plain_javascript_is_not(code):
    assert list(differences(code)) == []
