"""Putting the three servers behind TLS, as a plant's IT runs them."""

import shutil
from dataclasses import dataclass
from pathlib import Path

_LOGINS = "org.apache.kafka.common.security"


@dataclass(frozen=True)
class Certificates:
    ca: Path  # vouches for the servers, and for clients that show a certificate
    server: Path  # PEM: the key as PKCS #8, then the chain

    def copy_to(self, folder: Path, *names: str, owner: str | None = None) -> None:
        folder.mkdir(exist_ok=True)
        for name in names:
            _copy(self.server, folder / name, owner)

    def kafka_settings(self, password: str) -> dict[str, object]:
        """The user `flawline` logs in with SCRAM, once the storage is formatted for it, or with PLAIN."""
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
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.server,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
        }

    def secure_postgres(self, data: Path, owner: str | None) -> None:
        self.copy_to(data, "server.crt", "server.key", owner=owner)
        _copy(self.ca, data / "root.crt", owner)
        (data / "postgresql.auto.conf").write_text("ssl = on\nssl_ca_file = 'root.crt'\n")
        (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")


def _copy(source: Path, target: Path, owner: str | None) -> None:
    target.touch(mode=0o600)
    target.write_bytes(source.read_bytes())
    if owner:
        shutil.chown(target, owner)
