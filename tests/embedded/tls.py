"""Certificates for tests."""

import trustme


def certify(folder, host="127.0.0.1"):
    """Return the files of a certificate, its key and its issuer."""
    issuer = trustme.CA()
    issued = issuer.issue_cert(host)
    files = [folder / f"{host}.{name}.pem" for name in ("cert", "key", "ca")]
    for file, pem in zip(files, (issued.cert_chain_pems[0], issued.private_key_pem, issuer.cert_pem), strict=True):
        pem.write_to_path(file)
    return files
