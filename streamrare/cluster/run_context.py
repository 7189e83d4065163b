"""The settings and secrets that a run's workers share, and the driver's stored state."""

import logging
import uuid
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from streamrare.cluster.checkpoints import CheckpointDirectory
from streamrare.cluster.configs import build_driver_config, build_worker_config, has_dashboard
from streamrare.cluster.protocol import WorkerAssignment
from streamrare.cluster.secrets import WorkerSecrets, extract_secrets
from streamrare.common.errors import ConfigError
from streamrare.config.addresses import resolve_state_location
from streamrare.config.kafka import KafkaSettings, parse_kafka_url
from streamrare.config.run import RELOADABLE_SETTINGS, RunConfig
from streamrare.config.silences import Silence
from streamrare.encoding.masking.key import MaskingKey, apply_keystream, compute_check_value
from streamrare.encoding.masking.key_files import MASK_KEY_ENV_VAR, MASK_KEY_FILE_ENV_VAR
from streamrare.sources.kafka.partitions import PartitionBounds, PartitionId

log = logging.getLogger(__name__)


class DriverState(Struct, frozen=True, forbid_unknown_fields=True, rename={"version": "number"}):
    """The driver's checkpoint. `version` increases with each save."""

    version: int = 0
    masking_key: bytes | None = None
    """The key in plaintext, which only format 3 has."""
    key_check: str | None = None
    """The check value of the workers' masking key."""
    wrapped_key: bytes | None = None
    """That key, encrypted with the configured key, if it differs from it."""
    was_given_key: bool = False
    silences: tuple[Silence, ...] = ()


class RunContext:
    """Builds the workers' assignments. `config_version` increases whenever they change."""

    def __init__(
        self, location: str, config: RunConfig, initialize_process: Callable[[], None]
    ) -> None:
        self.config = config
        self.config_version = 1
        self._location = parse_kafka_url(location)
        self._initialize_process = initialize_process
        self._state_location = config.state and resolve_state_location(config.state)
        self._run_id = config.kafka.group or uuid.uuid4().hex
        self._checkpoints = None
        if self._state_location:
            self._checkpoints = CheckpointDirectory(
                DriverState, self._state_location, config.name or "", "driver"
            )
        self._kafka_settings, self._secret_variables = _extract_kafka_secrets(config)
        self._staged_config = config, self._kafka_settings, self._secret_variables
        self.driver_state = self.load_driver_state()
        self.masking_key = self._resolve_masking_key()

    def load_driver_state(self) -> DriverState:
        """Read the latest stored state, which another driver may have written."""
        return (self._checkpoints and self._checkpoints.load()) or DriverState()

    def save_silences(self, silences: Sequence[Silence]) -> None:
        """Store `silences`, and include them in the next assignment of each worker."""
        self._save_driver_state(replace(self.driver_state, silences=tuple(silences)))
        self.config_version += 1

    def stage_config(self, loaded: RunConfig) -> RunConfig:
        """Stage the reloadable settings of `loaded`, reread secrets, and return the driver's part.

        Nothing changes until `apply_staged_config`, so a failed reload has no effect.
        """
        changes = {name: getattr(loaded, name) for name in RELOADABLE_SETTINGS}
        config = replace(self.config, **changes)
        self._staged_config = config, *_extract_kafka_secrets(config)
        return build_driver_config(loaded)

    def apply_staged_config(self) -> None:
        self.config, self._kafka_settings, self._secret_variables = self._staged_config
        self.config_version += 1

    def build_assignment(self, partition: PartitionId, bounds: PartitionBounds) -> WorkerAssignment:
        config = self.config
        return WorkerAssignment(
            config_version=self.config_version,
            location=str(self._location._replace(topics=(partition.topic,))),
            partition=partition,
            bounds=bounds,
            config=build_worker_config(config, self._kafka_settings, self.driver_state.silences),
            secrets=WorkerSecrets(self.masking_key, self._secret_variables),
            state_location=self._state_location,
            replay_id=f"{partition.topic_id} {self._run_id}",
            should_forward_records=has_dashboard(config) or bool(build_driver_config(config).sinks),
            initialize_process=self._initialize_process,
        )

    def _resolve_masking_key(self) -> bytes:
        """Return the key of all workers. The state identifies it, and cannot reveal it."""
        configured = MaskingKey()
        state = self.driver_state
        secret, key_check = configured.secret, state.key_check
        if state.masking_key:
            secret = state.masking_key
            is_only_copy = secret != configured.secret and not configured.is_from_environment
            if is_only_copy:
                log.warning(
                    "a copy of state %s can reveal masked values, as it contains their key; set %s"
                    " to have that key encrypted",
                    *(self._state_location, MASK_KEY_ENV_VAR),
                )
                return secret
        elif state.wrapped_key and key_check:
            secret = apply_keystream(state.wrapped_key, configured.secret, key_check)
        is_missing = compute_check_value(secret) != key_check if key_check else state.was_given_key
        if is_missing and (state.wrapped_key or not configured.is_from_environment):
            raise ConfigError(
                f"state {self._state_location} was masked with a key that is missing; set"
                f" {MASK_KEY_ENV_VAR} or {MASK_KEY_FILE_ENV_VAR} to it"
            )
        key_check = compute_check_value(secret)
        is_wrapped = secret != configured.secret
        updated = replace(
            state,
            masking_key=None,
            key_check=key_check,
            wrapped_key=apply_keystream(secret, configured.secret, key_check)
            if is_wrapped
            else None,
            was_given_key=configured.is_from_environment,
        )
        if updated != state:
            self._save_driver_state(updated)
        if state.masking_key:
            # Save again, as a save keeps the previous file, which has the plaintext key.
            self._save_driver_state(updated)
        return secret

    def _save_driver_state(self, state: DriverState) -> None:
        if self._checkpoints:
            state = replace(state, version=self.load_driver_state().version + 1)
            self._checkpoints.save(state.version, state)
        self.driver_state = state


def _extract_kafka_secrets(config: RunConfig) -> tuple[KafkaSettings, dict[str, str]]:
    """Return Kafka settings that refer to environment variables, and those variables."""
    variables: dict[str, str] = {}
    return extract_secrets(config.kafka, "kafka", variables), variables
