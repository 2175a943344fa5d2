"""A throwaway certificate authority for one sandbox."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from launcher.sandbox.programs import API_ADDRESS

_CA_NAME = "launcher-sandbox"
_API_NAME = "kubernetes.default.svc"


def write_keys(folder: Path) -> None:
    """Write ca.crt, server.crt, server.key and accounts.key.

    The one leaf certificate serves the API and the kubelet, and is the API server's client
    certificate towards the kubelet. The authority's key is never stored.
    """
    ca_key, server_key, accounts_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    authority = _certificate(_CA_NAME, ca_key, ca_key, is_authority=True)
    names = [
        *(x509.IPAddress(ipaddress.ip_address(each)) for each in ("127.0.0.1", API_ADDRESS)),
        *map(x509.DNSName, ["localhost", _API_NAME, f"{_API_NAME}.cluster.local"]),
    ]
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    server = (
        _certificate("server", server_key, ca_key, is_authority=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    )
    pem = serialization.Encoding.PEM
    for name, builder in (("ca.crt", authority), ("server.crt", server)):
        (folder / name).write_bytes(builder.sign(ca_key, hashes.SHA256()).public_bytes(pem))
    for name, key in (("server.key", server_key), ("accounts.key", accounts_key)):
        layout = serialization.PrivateFormat.TraditionalOpenSSL
        (folder / name).write_bytes(key.private_bytes(pem, layout, serialization.NoEncryption()))


def _certificate(
    name: str,
    key: ec.EllipticCurvePrivateKey,
    ca_key: ec.EllipticCurvePrivateKey,
    *,
    is_authority: bool,
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    # Python 3.13 and later refuse certificates without key usage and key identifiers.
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _CA_NAME)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer_id, critical=False)
    )
