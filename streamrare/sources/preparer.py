"""Prepare batches for storage or partitioning outside a monitor."""

from msgspec.structs import replace

from streamrare.common.records import Batch
from streamrare.config.settings import Settings
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.deletes import mark_deletes
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.encoding.masking.batches import BatchMasker
from streamrare.encoding.masking.dropped_fields import DroppedFields
from streamrare.encoding.masking.masker import Masker
from streamrare.sources.batching import encode_batch, get_encoded_events


class BatchPreparer:
    """Removes from batches what `settings` forbid storing: ignored fields and secrets."""

    def __init__(self, settings: Settings) -> None:
        self._encoder = BatchEncoder()
        self._field_filter = DroppedFields(settings)
        self._batch_masker = BatchMasker(settings)
        self._key_field = settings.key
        self._last_prepared: EncodedBatch | None = None

    @property
    def masker(self) -> Masker:
        return self._batch_masker.masker

    @property
    def field_names(self) -> list[str]:
        """The fields of the latest events, and any earlier field with a secret-like name."""
        return self._batch_masker.recent_fields

    def prepare(self, batch: Batch) -> Batch:
        """Return `batch` encoded, with ignored fields dropped and secrets masked."""
        if batch.events is self._last_prepared:  # Both the store and the partitioner call this.
            return batch
        batch = encode_batch(batch, self._encoder)
        # Deletes are marked first, because the delete flag may be an ignored field.
        events = mark_deletes(get_encoded_events(batch), self._key_field)
        self._last_prepared = self._batch_masker.mask_batch(events.drop_fields(self._field_filter))
        return replace(batch, events=self._last_prepared)
