"""A certificate authority, and certificates that it has signed, made by the openssl command."""

import dataclasses
import subprocess
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Certificates:
    ca: Path
    server_cert: Path
    server_key: Path
    client_cert: Path
    client_key: Path


def make_certificates(folder: Path) -> Certificates:
    """Writes PEM files into `folder`. The server's is valid for localhost and 127.0.0.1."""
    folder.mkdir(parents=True, exist_ok=True)

    def issue(name, extensions, signer=None):
        certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-config", "/dev/null", "-days", "2", "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-subj", f"/CN=Ingot test {name}", "-out", certificate, "-keyout", key]
        for extension in extensions:
            command += ["-addext", extension]
        if signer:
            command += ["-CA", signer[0], "-CAkey", signer[1]]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key

    ca = issue("ca", ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"])
    names = "subjectAltName=DNS:localhost,IP:127.0.0.1"
    server = issue("server", [names, "extendedKeyUsage=serverAuth"], ca)
    client = issue("client", ["extendedKeyUsage=clientAuth"], ca)
    return Certificates(ca[0], *server, *client)
