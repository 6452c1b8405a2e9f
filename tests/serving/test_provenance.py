import io
import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import c2pa
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID
from PIL import ExifTags, Image, PngImagePlugin

from aigc_bench.data.provenance import Provenance
from support import PLUGINS, make_image

IPTC = "http://cv.iptc.org/newscodes/digitalsourcetype/"
GENERATED = "trainedAlgorithmicMedia"
WEB_UI_TEXT = "a cat\nSteps: 20, Sampler: Euler a, CFG scale: 7, Seed: 1"
CLEAR_ROUGHNESS, FLAG_ROUGHNESS = 80, 3


def encode_image(format="PNG", roughness=CLEAR_ROUGHNESS, **options):
    make_image(0, roughness=roughness).save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def encode_png_text(key, text, **options):
    (info := PngImagePlugin.PngInfo()).add_text(key, text)
    return encode_image(pnginfo=info, **options)


def issue_certificate(name, key, issuer_key, is_authority):
    now, usage = datetime.now(UTC), [not is_authority, *[False] * 4, is_authority, *[False] * 3]
    builder = x509.CertificateBuilder(
        x509.Name.from_rfc4514_string("CN=Test root,O=Test root"),
        x509.Name.from_rfc4514_string(f"CN={name},O={name}"),
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(1),
        now + timedelta(1),
    )
    for extension in (
        x509.BasicConstraints(is_authority, None),
        x509.KeyUsage(*usage),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.EMAIL_PROTECTION]),
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(issuer_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def sign_image(data, source_type, format="png", remote_url=None, parent=None):
    root_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    certificate = issue_certificate("Test signer", key, root_key, is_authority=False)
    private_key = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    signer = c2pa.Signer.from_info(c2pa.C2paSignerInfo(b"es256", certificate, private_key, None))
    action = {"action": "c2pa.created", "digitalSourceType": IPTC + source_type}
    manifest = {
        "claim_generator_info": [{"name": "Test app", "version": "1"}],
        "assertions": [{"label": "c2pa.actions", "data": {"actions": [action]}}],
    }
    with signer, c2pa.Builder(manifest) as builder:
        if remote_url:
            builder.set_remote_url(remote_url)
            builder.set_no_embed()
        if parent:
            builder.add_ingredient({"relationship": "componentOf"}, "png", io.BytesIO(parent))
        builder.sign(signer, f"image/{format}", io.BytesIO(data), signed := io.BytesIO())
    return signed.getvalue()


@pytest.mark.parametrize("format", ["png", "jpeg", "webp"])
def test_signed_and_unsigned_files(predictor, format):
    data = encode_image(format, quality=100)
    signed_data = sign_image(data, GENERATED, format)
    unsigned, signed = predictor.predict([data, signed_data])
    assert predictor.predict(Image.open(io.BytesIO(signed_data))) == [signed]
    assert (unsigned.verdict, unsigned.provenance) == ("clear", Provenance())
    report = signed.provenance.c2pa
    assert (report.state, report.signer) == ("valid", "Test signer")
    assert (report.claim_generator, report.digital_source_types) == ("Test app", (GENERATED,))
    assert (signed.score, signed.verdict) == (unsigned.score, "review")
    assert signed.reason == f"its C2PA manifest (valid) declares it generated: {GENERATED}"


def test_tampered_pixels_and_tampered_claims_are_invalid(predictor):
    signed = sign_image(encode_image("JPEG", quality=100), GENERATED, "jpeg")
    other_pixels = signed[:-20] + bytes([signed[-20] ^ 1]) + signed[-19:]
    other_claim = signed.replace(GENERATED.encode(), b"digitalCapture".ljust(len(GENERATED)))
    pixels, claim = predictor.predict([other_pixels, other_claim])
    assert pixels.provenance.c2pa.state == claim.provenance.c2pa.state == "invalid"
    assert "assertion.dataHash.mismatch" in pixels.provenance.c2pa.failures
    assert "assertion.hashedURI.mismatch" in claim.provenance.c2pa.failures
    assert pixels.verdict == "review"


def test_a_damaged_manifest_costs_no_verdict(predictor):
    signed = sign_image(encode_image("JPEG", quality=100), GENERATED, "jpeg")
    (detection,) = predictor.predict(signed.replace(b"jumd", b"xxxx"))
    assert detection.provenance.c2pa.state == "unreadable" and detection.verdict


def test_a_camera_claim_clears_nothing(predictor):
    smooth = encode_image(roughness=FLAG_ROUGHNESS)
    parent = sign_image(encode_image(), GENERATED)
    flagged, clear, composite = predictor.predict(
        [
            sign_image(smooth, "digitalCapture"),
            sign_image(encode_image(), "digitalCapture"),
            sign_image(encode_image(), "digitalCapture", parent=parent),
        ]
    )
    assert flagged.provenance.c2pa.digital_source_types == ("digitalCapture",)
    assert [(d.verdict, d.reason) for d in (flagged, clear)] == [("flag", None), ("clear", None)]
    assert composite.verdict == "review"


def test_a_remote_manifest_is_not_requested(predictor):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/manifest.c2pa"
        (detection,) = predictor.predict(sign_image(encode_image(), GENERATED, remote_url=url))
        server.shutdown()
    assert (detection.provenance.c2pa.state, requests) == ("remote", [])


@pytest.mark.parametrize(
    "xmp",
    [
        '<rdf:Description Iptc4xmpExt:DigitalSourceType="{}"/>',
        "<Iptc4xmpExt:DigitalSourceType>\n {}</Iptc4xmpExt:DigitalSourceType>",
        "<iptcExt:DigitalSourceType rdf:resource='{}'/>",
    ],
)
def test_iptc_source_types(predictor, xmp):
    for format, term, verdict in (
        ("JPEG", GENERATED, "review"),
        ("WEBP", "compositeWithTrainedAlgorithmicMedia", "review"),
        ("TIFF", GENERATED, "review"),
        ("JPEG", "digitalCapture", "clear"),
    ):
        packet = xmp.format(IPTC + term).encode()
        options = {"tiffinfo": {700: packet}} if format == "TIFF" else {"quality": 100}
        (detection,) = predictor.predict(encode_image(format, xmp=packet, **options))
        assert (detection.provenance.digital_source_type, detection.verdict) == (term, verdict)
    (png,) = predictor.predict(encode_png_text("XML:com.adobe.xmp", xmp.format(IPTC + GENERATED)))
    assert png.provenance.digital_source_type == GENERATED


def test_generator_metadata(predictor):
    exif = Image.Exif()
    comment = b"UNICODE\0" + WEB_UI_TEXT.encode("utf-16-be")
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = comment
    png = encode_png_text("parameters", WEB_UI_TEXT)
    start, end = png.index(b"tEXt") - 4, png.index(b"IDAT") - 4
    text_after_pixels = png[:start] + png[end:-12] + png[start:end] + png[-12:]
    (loaded := Image.open(io.BytesIO(png))).load()
    expected = [
        *((value, {"parameters": WEB_UI_TEXT}) for value in (png, text_after_pixels, loaded)),
        (encode_image("JPEG", quality=100, exif=exif), {"EXIF UserComment": WEB_UI_TEXT}),
        (encode_png_text("Software", "NovelAI"), {"Software": "NovelAI"}),
        (encode_png_text("Software", "GIMP"), {}),
        (encode_image("JPEG", quality=100, exif=b"Exif\0\0damaged"), {}),
    ]
    for value, metadata in expected:
        (detection,) = predictor.predict(value)
        assert detection.provenance.generator_metadata == metadata
        assert detection.verdict == ("review" if metadata else "clear")


def test_a_flagged_image_stays_flagged_and_says_why(predictor, cli):
    Path("a.png").write_bytes(encode_png_text("parameters", "a cat", roughness=FLAG_ROUGHNESS))
    _, out, err = cli("detect", "a.png", "--model", "model", "--plugin", PLUGINS, "--json")
    assert json.loads(out)["provenance"]["generator_metadata"] == {"parameters": "a cat"}
    assert "a.png is flagged: it has a generator's metadata: parameters." in err
