"""Putting the three servers behind TLS, as a plant's IT runs them."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from flawline_services.access.certificates import Identity, as_pem

_LOGINS = "org.apache.kafka.common.security"


@dataclass(frozen=True)
class Certificates:
    ca: Path  # PEM. It vouches for the servers, and for clients that show a certificate
    server: Identity

    def copy_to(self, folder: Path, chain: str, key: str, owner: str | None = None) -> None:
        folder.mkdir(exist_ok=True)
        _write(folder / chain, as_pem(self.server.chain), owner)
        _write(folder / key, self.server.key_pem(), owner)

    def kafka_settings(self, folder: Path, password: str) -> dict[str, object]:
        """The user `flawline` logs in with SCRAM, once the storage is formatted for it, or with PLAIN."""
        _write(folder / "kafka.pem", self.server.key_pem() + as_pem(self.server.chain))
        scram = f"{_LOGINS}.scram.ScramLoginModule required;"
        plain = f'username="flawline" password="{password}" user_flawline="{password}"'
        listener = "listener.name.plaintext"  # which is only its name
        return {
            "listener.security.protocol.map": "PLAINTEXT:SASL_SSL,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "PLAINTEXT",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            f"{listener}.plain.sasl.jaas.config": f"{_LOGINS}.plain.PlainLoginModule required {plain};",
            f"{listener}.scram-sha-256.sasl.jaas.config": scram,
            f"{listener}.scram-sha-512.sasl.jaas.config": scram,
            f"{listener}.ssl.client.auth": "requested",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "kafka.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
        }

    def secure_postgres(self, data: Path, owner: str | None) -> None:
        self.copy_to(data, "server.crt", "server.key", owner=owner)
        _write(data / "root.crt", self.ca.read_bytes(), owner)
        (data / "postgresql.auto.conf").write_text("ssl = on\nssl_ca_file = 'root.crt'\n")
        (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")


def _write(target: Path, content: bytes, owner: str | None = None) -> None:
    target.touch(mode=0o600)
    target.write_bytes(content)
    if owner:
        shutil.chown(target, owner)
