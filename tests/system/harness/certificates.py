"""Certificates for servers on loopback."""

import subprocess


def make_certificates(directory):
    """One self-signed certificate, as authority, server and client: ca.pem, cert.pem and key.pem."""
    directory.mkdir()
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
        " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    (directory / "ca.pem").symlink_to("cert.pem")
    return directory
