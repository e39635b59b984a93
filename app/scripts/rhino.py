"""What a script that was written for Rhino or Nashorn may rely on, and QuickJS does otherwise."""

import re
from collections.abc import Iterator

_COMMENT_OR_STRING = re.compile(r"""//.*|/\*[\s\S]*?\*/|(['"])(?:\\.|(?!\1).)*\1""")
_COMMENT_OR_ANY_TEXT = re.compile(
    r"""//.*|/\*[\s\S]*?\*/|(\\.|'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|`(?:\\.|[^`\\])*`)"""
)
_LOCAL_TIME = r"\.[gs]et(Hours|Date|Day|Month|FullYear|TimezoneOffset)\s*\("
_DIFFERENCES = {
    r"\bRegExp\s*\.\s*(\$[1-9_]|lastMatch|lastParen|input|(left|right)Context)": (
        "RegExp.$1 and the like are undefined. Use the result of exec() or match()."
    ),
    r"\.(localeCompare|toLocale\w+)\s*\(": (
        "this knows no locale, and throws if it is given one. Format or compare by hand."
    ),
    _LOCAL_TIME: "local time is UTC. Set scripts.time-zone to the zone that you mean.",
    r"\b(new\s+Date|Date\.parse)\s*\(\s*['\"]\d\d?\.\d\d?\.": (
        "a date with dots is read with the month first. Write it as 2024-01-05."
    ),
    r"\.(lineNumber|javaException|rhinoException)\b": "errors do not have this. Use .stack.",
    r"\.equals(IgnoreCase)?\s*\(": "texts have no Java methods. Use === and toLowerCase().",
    r"\.toSource\s*\(|\buneval\s*\(": "this does not exist. Use JSON.stringify().",
    r"(?<![\w.$])(javax?\s*\.|Packages\s*\.|import(Class|Package)\s*\(|JavaImporter\b)": (
        "Java cannot be called. Move that work to a python or an http step."
    ),
    r"(?<![\w.$])(XML|XMLList)\s*[(.]": "E4X does not exist. Use xml() in a step before this one.",
    r"\bfor\s+each\s*\(": "`for each` does not compile. Use `for (const item of list)`.",
    r"\bcatch\s*\(\s*\w+\s+if\b": "`catch (e if ...)` does not compile. Test inside the block.",
    r"\bfunction\b\s*\w*\s*\([\w\s,]*\)\s*[^\s{]": "a function needs braces, and `return`.",
}
#: Nashorn lets a text use the methods of java.lang.String. Each with what to write here.
_JAVA_METHODS = {
    "chars": "[...text]",
    "codePointBefore": "codePointAt()",
    "codePointCount": "[...text].length",
    "codePoints": "[...text]",
    "compareTo": "< and >",
    "compareToIgnoreCase": "toLowerCase(), < and >",
    "contains": "includes()",
    "contentEquals": "===",
    "formatted": "a template literal",
    "getBytes": "the text itself",
    "getChars": "slice()",
    "hashCode": "a function of your own",
    "intern": "the text itself",
    "isBlank": "trim() === ''",
    "isEmpty": ".length === 0",
    "length": ".length, without brackets",
    "lines": "split('\\n')",
    "matches": "/^(?:pattern)$/.test(text)",
    "regionMatches": "startsWith(other, index)",
    "replaceFirst": "replace(/pattern/, ...)",
    "strip": "trim()",
    "stripLeading": "trimStart()",
    "stripTrailing": "trimEnd()",
    "subSequence": "substring()",
    "toCharArray": "split('')",
}
_JAVA_CALL = re.compile(rf"\.\s*({'|'.join(_JAVA_METHODS)})\s*\(")
_JAVA_CLASS = re.compile(r"(?<![\w.$])Java\s*\.\s*(type|from|to|extend)\b")
_REPLACE_ALL = re.compile(r"""\.\s*replaceAll\s*\(\s*(['"])(.*?)\1""")
#: In a string literal: an escape, a class, a choice, an anchor or a repetition. A sign that stands
#: alone, as in replaceAll('+', ' '), is meant as itself.
_LIKE_A_PATTERN = re.compile(r"\\\\.|\[.+\]|[^|]\|[^|]|^\^.|.\$$|[^*+?][*+?]|.\{\d")


def differences(source: str, has_time_zone: bool = False) -> Iterator[tuple[int, str]]:
    """Each with its line."""
    code = _COMMENT_OR_STRING.sub(_blank, source)
    for pattern, advice in _DIFFERENCES.items():
        if has_time_zone and pattern == _LOCAL_TIME:
            continue
        for match in re.finditer(pattern, code):
            yield code.count("\n", 0, match.start()) + 1, f"unlike in Rhino, {advice}"
    for start, advice in _from_nashorn(source, code):
        yield code.count("\n", 0, start) + 1, f"unlike in Nashorn, {advice}"


def _from_nashorn(source: str, code: str) -> Iterator[tuple[int, str]]:
    """`code` is the source with its comments and strings blanked, so that positions agree."""
    own = {name for name in _JAVA_METHODS if _defines(name, code)}
    for call in _JAVA_CALL.finditer(code):
        if (name := call[1]) not in own:
            yield call.start(), f"texts have no method {name}(). Use {_JAVA_METHODS[name]}."
    for use in _JAVA_CLASS.finditer(code):
        yield use.start(), "Java cannot be called. Move that work to a python or an http step."
    for call in _REPLACE_ALL.finditer(code):
        if _LIKE_A_PATTERN.search(source[slice(*call.span(2))]):
            advice = "For a pattern, write replaceAll(/pattern/g, ...)."
            yield call.start(), f"replaceAll looks for this text letter by letter. {advice}"


def _defines(method: str, code: str) -> bool:
    function = r"[:=]\s*(function\b|\([\w\s,]*\)\s*=>|\w+\s*=>)"
    return bool(re.search(rf"\b{method}\s*{function}|(?<![\w.]){method}\s*\([\w\s,]*\)\s*{{", code))


def without_comments(source: str) -> str:
    """Every line keeps its number."""
    return _COMMENT_OR_ANY_TEXT.sub(lambda m: m[0] if m[1] else re.sub(".", " ", m[0]), source)


def _blank(match: re.Match[str]) -> str:
    """Of a string, what makes a date stays."""
    return re.sub(r"[^\d.'\"]" if match[1] else ".", " ", match[0])
