"""Of a later XSLT than 1.0, libxslt would run what it knows, and silently leave out the rest."""

from typing import Any

from metroline.flow.confined.bundle import skim

XSL = "{http://www.w3.org/1999/XSL/Transform}"
_ELEMENTS = {
    *("stylesheet", "transform", "import", "include", "output", "key", "decimal-format"),
    *("strip-space", "preserve-space", "namespace-alias", "attribute-set", "template"),
    *("apply-templates", "apply-imports", "call-template", "param", "with-param", "variable"),
    *("for-each", "sort", "if", "choose", "when", "otherwise", "message", "fallback"),
    *("element", "attribute", "text", "value-of", "number", "comment", "processing-instruction"),
    *("copy", "copy-of"),
}
_WITH_SELECT = {
    *("apply-templates", "for-each", "sort", "value-of", "copy-of"),
    *("param", "with-param", "variable"),
}
#: Those of later versions that change the result.
_LATER_ATTRIBUTES = {
    *("select", "separator", "tunnel", "use-when", "use-character-maps", "copy-namespaces"),
    *("xpath-default-namespace", "expand-text", "collation"),
}


def refuse_a_later_version(name: str, data: bytes) -> None:
    """Raises a ValueError, also if it only has such parts and says that it is 1.0."""
    if (root := skim(data)) is None:
        return
    version = root.get("version" if str(root.tag).startswith(XSL) else f"{XSL}version", "1")
    if version.strip().partition(".")[0] != "1":
        raise ValueError(
            f"{name} is XSLT {version}, and only XSLT 1.0 with EXSLT can be run. If it uses "
            'nothing newer, write version="1.0". Otherwise rewrite those parts.'
        )
    for element in root.iter(f"{XSL}*"):
        if part := _unknown_part(element):
            raise ValueError(
                f"{name}:{element.sourceline}: XSLT 1.0 has no {part}. Check its spelling, or "
                "rewrite it if it is of a later version."
            )


def _unknown_part(element: Any) -> str | None:
    if (name := element.tag.removeprefix(XSL)) not in _ELEMENTS:
        return f"xsl:{name}" if element.find(f"{XSL}fallback") is None else None
    for attribute in element.attrib:
        if attribute in _LATER_ATTRIBUTES and not (attribute == "select" and name in _WITH_SELECT):
            return f"{attribute} on xsl:{name}"
    return None
