"""What a newer JSON Schema breaks for those who wrote against an older one."""

_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def breaks(old, new, old_root=None, new_root=None, *, is_reply=False):
    """An input may accept more than it did. A reply may hold more fields, but no other types."""
    roots = (old_root or old, new_root or new)
    #: The pairs that are being compared. A schema can hold itself, as a split's steps do.
    open_pairs = set()

    def compare(old, new, path):
        if (pair := (id(old), id(new))) not in open_pairs:
            open_pairs.add(pair)
            yield from compare_choices(old, new, path)
            open_pairs.remove(pair)

    def compare_choices(old, new, path):
        olds, news = _choices(old, roots[0]), _choices(new, roots[1])
        pairs = (
            [[(a, b) for a in olds] for b in news]
            if is_reply
            else [[(a, b) for b in news] for a in olds]
        )
        for candidates in pairs:
            alike = [(a, b) for a, b in candidates if a.get("type") == b.get("type")]
            found = [list(compare_one(a, b, path)) for a, b in alike]
            yield from min(found, key=len, default=[f"{path}: its type has changed"])
        if old.get("default") is not None and old["default"] != new.get("default"):
            yield f"{path}: its default was {old['default']}"

    def compare_one(old, new, path):
        if old.get("const") != new.get("const") and old.get("const") not in new.get("enum", ()):
            yield f"{path}: it was {old.get('const')}"
        if "enum" in new:
            yield from (f"{path}: {v} is gone" for v in old.get("enum", ()) if v not in new["enum"])
        for key in () if is_reply else (*_LOWER, *_UPPER):
            was, now = old.get(key), new.get(key)
            if now is not None and (was is None or (now > was if key in _LOWER else now < was)):
                yield f"{path}: its {key} was {was}"
        was, now = set(old.get("required", ())), set(new.get("required", ()))
        for name in sorted(was - now if is_reply else now - was):
            yield f"{path}.{name}: it is now {'optional' if is_reply else 'required'}"
        for name, inner in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from compare(inner, new["properties"][name], f"{path}.{name}")
            else:
                yield f"{path}.{name}: it is gone"
        for key in ("items", "additionalProperties"):
            if isinstance(old.get(key), dict):
                yield from compare(old[key], new.get(key) or {}, f"{path}[]")

    return [line.lstrip(".") for line in compare(old, new, "")]


def _choices(schema, root):
    """The plain schemas of which it allows any one."""
    if "$ref" in schema:
        target = root
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        return _choices(target, root)
    if inner := schema.get("anyOf") or schema.get("oneOf"):
        return [choice for one in inner for choice in _choices(one, root)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    return [schema]
