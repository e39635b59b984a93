"""What a search of dead letters looks in: what its user would be shown."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from metroline.connectors.registry.registry import Registry, id_of
from metroline.core.errors import Failure, UndecodableValue
from metroline.flow.decoding import Decoder
from metroline.formats.documents import write_json
from metroline.formats.number_keys import read_number
from metroline.formats.schemas.codec import BadSchema, UnknownSchema
from metroline.operations.access.masks import Masks
from metroline.operations.access.messages import hide_in, masker_for, searchable
from metroline.operations.errors import Unavailable
from metroline.tables.browse import Bytes, Header
from metroline.tables.dead_letters.commands import Add, LetterContent
from metroline.tables.dead_letters.view import Mended, Parts, Texts

#: Of the schemas that one search asks the registry for.
MOST_LOOKED_UP = 1000


class SearchTexts(Texts):
    """The decoded keys and values that a search looks in.

    A search cannot await the registry while it reads a store, so it notes the schemas that it
    lacks, and runs again once they are fetched.
    """

    def __init__(self, decoders: Mapping[str, Decoder], masks: Masks) -> None:
        self._masks = masks
        self._decoders = decoders
        self._lacking: set[tuple[Registry, int]] = set()
        self._asked: set[tuple[Registry, int]] = set()

    def decoded(self, flow: str, parts: Parts) -> Iterable[bytes]:
        if not (decoder := self._decoders.get(flow)):
            return
        if decoder.number_format and (key := parts[0]):
            with suppress(UndecodableValue):  # Then only its bytes can match.
                yield read_number(key, decoder.number_format).encode()
            parts = (None, parts[1])
        for registry, data in zip(decoder.origin, parts, strict=False):
            if data and (id := id_of(data)) is not None:
                if schema := registry.known.get(id):
                    with suppress(UndecodableValue, BadSchema):  # Then only its bytes can match.
                        yield write_json(schema.read(data, "it"))
                elif len(self._asked) + len(self._lacking) < MOST_LOOKED_UP:
                    self._lacking.add((registry, id))

    def is_masked(self, flow: str) -> bool:
        return bool(self._masks.of_flow(flow))

    def masked(self, flow: str, add: Add) -> tuple[list[bytes], bytes]:
        content, mask = add.content or LetterContent(None, b"?", []), self._masks.of_flow(flow)
        shown = Mended(
            Bytes.of(content.key), Bytes.of(content.value), Header.list_of(content.headers)
        )
        for part, alone in ((shown.key, (content.key, None)), (shown.value, (None, content.value))):
            for text in self.decoded(flow, alone):
                assert part
                part.decoded = text.decode()
        hide_in(masker := masker_for(mask, shown), shown)
        error = f"{add.error_type}\n{masker.error(add.error_message)}"
        return searchable(shown), error.encode()

    async def learned_more(self) -> bool:
        lacking, self._lacking = self._lacking - self._asked, set()
        self._asked |= lacking
        try:
            for registry, id in lacking:
                with suppress(UnknownSchema, BadSchema):
                    await registry.by_id(id)
        except Failure as failure:
            raise Unavailable(f"Some letters cannot be searched: {failure.message}.") from None
        return any(id in registry.known for registry, id in lacking)
