"""Videos, and an MJPEG camera on loopback."""

import base64
import io
import random
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import pytest

from edge_secl.data.images import synthetic as parts


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def lamp(label, seed=0):
    return parts.render("lamps", label, random.Random(seed))


def film(path, pictures, rate=10):
    """H.264, with a key frame every five."""
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("libx264", rate, {"g": "5", "bf": "0", "crf": "12", "preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = pictures[0].size
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def ffmpeg(source, target, options, before=""):
    subprocess.run(["ffmpeg", "-v", "error", *before.split(), "-i", source, *options.split(), target], check=True)
    return target


def encoded(picture, kind="JPEG"):
    picture.save(file := io.BytesIO(), kind)
    return file.getvalue()


class _Mjpeg(BaseHTTPRequestHandler):
    def do_GET(self):
        camera = self.server
        if (
            camera.login
            and self.headers["Authorization"] != "Basic " + base64.b64encode(camera.login.encode()).decode()
        ):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        if camera.whole_answer:
            with suppress(OSError):
                self.wfile.write(camera.whole_answer)
            return
        self.send_response(200)
        self.send_header("Content-Type", camera.content_type)
        self.end_headers()
        with suppress(OSError):
            if not camera.content_type.startswith("multipart"):
                self.wfile.write(camera.data)
                return
            while not camera.closed:
                if not camera.frozen:
                    data = camera.data
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
                    self.wfile.write(head.encode() + data + b"\r\n")
                time.sleep(0.02)

    def log_message(self, *_):
        pass


@contextmanager
def mjpeg_camera(picture, login=None, tls=None):
    """Set its `data` to show another JPEG, `frozen` to make it hang, and `whole_answer` to send those bytes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Mjpeg) as camera:
        camera.data, camera.login, camera.frozen, camera.closed = encoded(picture), login, False, False
        camera.content_type = "multipart/x-mixed-replace; boundary=frame"
        camera.whole_answer = None
        if tls:
            camera.socket = tls.wrap_socket(camera.socket, server_side=True)
        camera.url = f"http{'s' if tls else ''}://{login + '@' if login else ''}127.0.0.1:{camera.server_port}/video"
        threading.Thread(target=camera.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield camera
        finally:
            camera.closed = True
            camera.shutdown()
