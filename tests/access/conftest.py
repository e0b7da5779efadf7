from contextlib import ExitStack

import grpc
import pytest
import trustme

from flawline_services.plant import load_plant
from tests.gateways import serving


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def certificates(authority, tmp_path_factory):
    """ca.pem, and server.pem and client.pem: each a key and a chain by way of an intermediate authority."""
    folder, issuer = tmp_path_factory.mktemp("certificates"), authority.create_child_ca()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (other := trustme.CA()).cert_pem.write_to_path(folder / "other-ca.pem")
    other.issue_cert("mes.example").private_key_and_cert_chain_pem.write_to_path(folder / "stranger.pem")
    for name, host in {"server": "127.0.0.1", "client": "mes.example"}.items():
        issuer.issue_cert(host).private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")
    return folder


@pytest.fixture
def start(write_plant):
    """Starts a gateway with these keys in its section. Gives it, and a channel to it."""
    with ExitStack() as stack:

        def start(keys=""):
            path = write_plant()
            path.write_text(path.read_text().replace("gateway: {", f"gateway: {{{keys and keys + ', '}"))
            gateway = stack.enter_context(serving(load_plant(path)))
            return gateway, stack.enter_context(grpc.insecure_channel(gateway.address))

        yield start
