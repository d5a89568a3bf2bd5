"""Keys as people make and save them, and the chain from the root."""

import codecs
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from roost_contracts.members.authority import Authority
from roost_domain.errors import InvalidError
from roost_domain.relay import identity
from roost_domain.relay.identity import Credential, SessionCertificate, SessionSigner, UntrustedError, check_credential
from roost_domain.relay.members import Digest, check_digest
from tests.relay.hands import new_key


def openssl(*arguments, input=None):
    return subprocess.run(["openssl", *arguments], input=input, capture_output=True, check=True, timeout=300).stdout


@pytest.fixture(scope="module")
def pem():
    return openssl("genrsa", "2048")


def test_a_key_from_openssl_has_one_fingerprint_however_it_is_saved(pem):
    der = openssl("pkey", "-pubout", "-outform", "DER", input=pem)
    expected = "sha256:" + openssl("sha256", "-r", input=der).decode()[:64]
    saved = [pem, codecs.BOM_UTF8 + pem.replace(b"\n", b"\r\n"), b"\n" + pem.strip()]
    saved += [openssl("rsa", form, input=pem) for form in ("-traditional", "-pubout", "-RSAPublicKey_out")]
    assert {identity.fingerprint(identity.read_public_key(each)) for each in saved} == {expected}


def test_a_key_that_cannot_be_used_is_refused_with_the_cause(pem):
    for fault, bad in {
        "1024 bits is too weak: Relay needs at least 2048": openssl("genrsa", "1024"),
        "not an RSA key": openssl("genpkey", "-algorithm", "ed25519"),
        "has a passphrase": openssl("pkey", "-aes128", "-passout", "pass:word", input=pem),
        "this is a public key": openssl("pkey", "-pubout", input=pem),
        "no whole key": pem[:500],
        "not a PEM key": b"",
    }.items():
        with pytest.raises(InvalidError, match=fault):
            identity.read_private_key(bad)


def test_a_credential_holds_only_if_every_link_of_its_chain_does():
    root, other_root, key = Authority("hub", new_key()), Authority("hub", new_key()), new_key()
    member = root.certify("lab/a", key.public_key())

    def session(name="lab/a", by=key):
        return SessionSigner(name, by, Ed25519PrivateKey.generate(), 10**12).certificate

    def changed(purpose="session", **fields):
        return identity.sign(key, purpose, SessionCertificate(**session().document | fields))

    checked = check_credential(Credential(member=member, session=changed()), root.root)
    assert [checked.is_valid_at(10**12 + hours * 3_600_000) for hours in (-1, 0, 2, 3)] == [False, True, True, False]
    for certificate, signed in [
        (other_root.certify("lab/a", key.public_key()), session()),
        (member.model_copy(update={"document": member.document | {"member": "lab/b"}}), session("lab/b")),
        (member, session(by=new_key())),
        (member, session("lab/b")),
        (member, changed("member")),
        (member, changed(not_after=2 * 10**12)),
        (member, changed(public_key="c2hvcnQ=")),
    ]:
        with pytest.raises(UntrustedError):
            check_credential(Credential(member=certificate, session=signed), root.root)


def test_a_digest_is_trusted_only_from_the_root_and_until_it_expires():
    root, digest = new_key(), Digest(issued_at=1000, expires_at=2000, sync_interval_ms=10, members=[], revoked=[])
    signed = identity.sign(root, "digest", digest)
    assert check_digest(signed, root.public_key(), 2000) == digest
    for key, now in [(root, 2001), (new_key(), 1500)]:
        with pytest.raises(UntrustedError):
            check_digest(signed, key.public_key(), now)
