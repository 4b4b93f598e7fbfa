"""/predict takes an image as small clients wrap it, and otherwise blames the wrapping."""

import base64
import gzip
import json
from urllib.parse import quote, urlencode

import pytest
from folders import encoded, picture
from served import served

JPEG = encoded(picture(0, 200), "JPEG")
TEXT = base64.b64encode(JPEG).decode()
URL = f"data:image/jpeg;base64,{TEXT}"


@pytest.fixture(scope="module")
def client(learned):
    with served(learned) as (client, _):
        yield client


def form(*parts):
    body = b"".join(b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % part for part in parts)
    return {"content": body + b"--b--\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}


def test_each_wrapping_gives_the_answer_for_the_file(client):
    expected = client.post("/predict", content=JPEG).json()
    texts = [TEXT, URL, TEXT.rstrip("="), base64.encodebytes(JPEG), base64.urlsafe_b64encode(JPEG), quote(URL)]
    texts += [f'"{TEXT}"', f"id=P1&image={TEXT}", urlencode({"photo": URL}), f'\ufeff{{"image": "{TEXT}"}}']
    texts += [json.dumps({"image": TEXT}).replace("/", "\\/")]
    objects = [{"image": TEXT, "make": "BMW"}, {"data": URL, "n": 1}, {"instances": [{"b64": TEXT}]}, [TEXT]]
    requests = [*({"content": text} for text in texts), *({"json": content} for content in objects)]
    requests += [form((b"image", JPEG)), form((b"line", b"P1"), (b"image", URL.encode()))]
    for request in requests:
        assert client.post("/predict", **request).json() == expected, str(request)[:80]
    assert client.post("/predict", files={"file": ("a.txt", TEXT)}).json() == expected | {"path": "a.txt"}


def test_a_task_may_come_with_the_image(client):
    large = JPEG + bytes(2 << 20)
    for task in ("lamps", "fasteners"):
        fields = {"image": TEXT, "task": task}
        for request in ({"json": fields}, {"data": fields}, form((b"image", large), (b"task", task.encode()))):
            assert client.post("/predict", **request).json()["task"] == task


def test_any_other_wrapping_is_blamed(client):
    for words, request in [
        ("holds no image file", {"json": {"image": "photos/1.jpg"}}),
        ("holds no image file", {"json": {"image": str(base64.b64encode(JPEG))}}),
        ("holds no image file", {"content": JPEG.hex()}),
        ("holds no image file", form((b"image", b"@1.jpg"))),
        ("list of pixels or bytes", {"json": {"type": "Buffer", "data": list(JPEG)}}),
        ("begins like JSON", {"content": f"{{'image': '{TEXT}'}}"}),
        ("begins like JSON", {"content": "[" * 999}),
        ("Content-Type", {"content": form((b"image", JPEG))["content"]}),
        ("compressed", {"content": gzip.compress(JPEG)}),
        ("wrapped", {"content": len(JPEG).to_bytes(4, "big") + JPEG}),
        ("wrapped", {"content": JPEG.decode("latin-1")}),
        ("several images", {"json": [TEXT, TEXT]}),
    ]:
        response = client.post("/predict", **request)
        assert response.status_code == 400 and words in response.json()["error"], response.text
        assert "Save it as" not in response.text


def test_a_damaged_image_in_a_sound_wrapping_is_blamed_itself(client):
    response = client.post("/predict", json={"image": base64.b64encode(JPEG[:1000]).decode()})
    assert "Not a readable image" in response.json()["error"]
