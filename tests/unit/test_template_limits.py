"""Whatever a message holds, a template or an XPath ends within the flow's limits."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from metroline import Message
from metroline.core.errors import Failure
from metroline.core.limits import LimitExceeded, Limits
from metroline.flow.templates import Template
from metroline.message import xml_of

MEMORY = 2 << 20
NUMBERS = Message(
    raw_value=b'{"n": 20300101000, "m": 300000000, "k": 20000, "e": 1e999999999, "s": "x"}',
    limits=Limits(30, MEMORY),
)
LOOP = (
    "{%% set ns = namespace(x=%s) %%}{%% for _ in range(99) %%}{%% set ns.x = %s %%}{%% endfor %%}"
)


@pytest.mark.parametrize(
    "source",
    [
        *(
            f"{{{{ {expression} }}}}"
            for expression in (
                *("'0' * json.m", "json.m * [1]", "['x' * json.k] * json.k", "raw_value * json.m"),
                *("2 ** json.n", "json.n ** json.k", "1.5 | round(json.n, 'ceil')"),
                *("'x' | center(json.m)", "'x' | center(width=json.m)", "'a\nb' | indent(json.m)"),
                *("'%*d' % (json.m, 1)", "'%.*f' | format(json.m, 1)", "'{:{}}'.format(1, json.m)"),
                *(
                    "('%(a)s' * json.k) % {'a': 'x' * json.k}",
                    "'{a:{m}}'.format_map(dict(json, a=1))",
                ),
                *(f"'1'.{pad}(json.m)" for pad in ("zfill", "ljust", "rjust", "center")),
                *("'\t'.expandtabs(json.m)", "raw_value.zfill(json.m)", "lipsum(json.n)"),
                *("[1] | batch(json.m, 0)", "[1] | slice(json.n)", "[[1]] | tojson(json.m)"),
                *("('x' * json.k) | replace('x', 'y' * json.k)", "range(json.n) | list"),
                *("('x' * json.k).replace('', 'y' * json.k)", "range(json.k) | join('y' * json.k)"),
                *("('y' * json.k).join('x' * json.k)", "range(json.k) | map('center', json.k)"),
                "('x' * json.k).translate({120: 'y' * json.k})",
                "('x' * json.k) | wordwrap(1, wrapstring='y' * json.k)",
                "range(json.k) | map(attribute='a', default='y' * json.k)",
            )
        ),
        "{% for m in range(json.n) %}{% endfor %}",
        "{% for m in range(json.k) %}{{ 'x' * json.k }}{% endfor %}",
        "{% for m in range(json.k) %}" + "x" * 200 + "{% endfor %}",
        "{% filter center(json.m) %}x{% endfilter %}",
        *(LOOP % ("'x'", twice) for twice in ("ns.x ~ ns.x", "ns.x + ns.x", "[ns.x, ns.x]")),
        *(LOOP % ("'x'", twice) for twice in ("(ns.x, ns.x)", "dict(a=ns.x, b=ns.x)")),
        *(LOOP % pair for pair in (("3", "ns.x * ns.x"), ("'\"'", "ns.x | tojson"))),
        "{% set l = [1] %}{% for _ in range(99) %}{% set _ = l.extend(l) %}{% endfor %}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% macro f(s) %}{{ f(s ~ 'x') }}{% endmacro %}{{ f('x' * 900000) }}",
    ],
)
def test_what_is_too_large_is_refused_before_it_is_made(source):
    template = Template(source)
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded):
            template.render(NUMBERS)
        assert tracemalloc.get_traced_memory()[1] < 4 * MEMORY
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "expression",
    ["json.e | int", "json.e * 2", "1.5 ** json.e", "1.5 | round(json.n)", "'%d' % json.e"],
)
def test_a_huge_exponent_fails(expression):
    with pytest.raises(Failure):
        Template(f"{{{{ {expression} }}}}").render(NUMBERS)


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(json.k) %}{% for b in range(json.k) %}{% endfor %}{% endfor %}",
        "{% for a in range(json.k) %}{% for b in range(json.k) if 0 %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% set _ = n and [f(n - 1), f(n - 1)] %}{% endmacro %}{{ f(40) }}",
        "{% for a in [0, 0] recursive %}{{ loop([0, 0]) if loop.depth < 40 }}{% endfor %}",
        "{{ range(200000) | select('in', range(200000) | list) | length }}",
        "{{ ('x' * 8000000) | wordwrap(5) }}",
        "{{ ('a' * 300000).rfind('ab' + 'a' * 100000) }}",
        "{{ ('a' * 300000).rsplit(sep='ab' + 'a' * 100000) }}",
        "{{ ('a' * 400000).strip('b' * 2000000 + 'a') }}",
        "{{ ('a' * 400000) | trim('b' * 2000000 + 'a') }}",
        "{{ ('<b>x' * 2000000) | striptags }}",
    ],
)
def test_what_takes_too_long_is_stopped(source):
    with pytest.raises(LimitExceeded, match=r"0\.05 s of limits\.cpu"):
        Template(source).render(Message(raw_value=b'{"k": 20000}', limits=Limits(0.05)))


@pytest.mark.parametrize(
    "path",
    [
        "//a[count(//a) = 0]",
        "//a[@n = /r/b/@n]",
        "//a[not(@n = preceding-sibling::a/@n)]",
        "//a[/r/b/@m]",
        "//a/following-sibling::b",
        "//a[@n > /r/b/@n]",
    ],
)
def test_a_quadratic_xpath_is_stopped(path):
    items = "".join(f'<a n="{n}"/><b n="x"/>' for n in range(20_000))
    message = Message(raw_value=f"<r>{items}</r>".encode(), limits=Limits(0.05))
    for search in (message.xml, xml_of(message).nodes):
        with pytest.raises(LimitExceeded, match=r"limits\.cpu"):
            search(path)
    with ThreadPoolExecutor(1) as pool, pytest.raises(LimitExceeded):  # As a Python step does.
        pool.submit(message.xml, path).result()


def test_nested_elements_do_not_multiply_their_text():
    value = b"<a>" * 200 + b"x" * 100_000 + b"</a>" * 200
    with pytest.raises(LimitExceeded, match=r"2MB of limits\.memory"):
        Message(raw_value=value, limits=NUMBERS.limits).xml("//a", all=True)


def test_large_work_within_the_limits_is_done():
    grow = "{% for _ in range(3000) %}{% set ns.x = ns.x ~ 'x' * 100 %}{% endfor %}"
    source = "{% set ns = namespace(x='') %}" + grow + "{{ ns.x | length }}"
    assert Template(source).render(NUMBERS) == "300000"  # Text that was dropped does not count.
    assert Template("{{ range(40000) | sort(true) | first }}").render(NUMBERS) == "39999"
    document = Message(raw_value=b"<r>" + b"<a/>" * 3000 + b"<b/></r>")
    assert document.xml("count(//a | //b)") == 3001
