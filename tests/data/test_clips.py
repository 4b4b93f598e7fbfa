"""Videos in task folders and lessons."""

import pickle
import shutil

import numpy as np
import pytest
from filming import ffmpeg, film, lamp, needs

import edge_secl
from edge_secl.core.framing import framed
from edge_secl.data.images import stills
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.images.video import read_video
from edge_secl.data.labels.listing import list_task
from edge_secl.data.splits.scan import scan


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Seven seconds each: two lamps that move, and two that do not."""
    root = tmp_path_factory.mktemp("clips")
    pictures = {label: [lamp(label, seed) for seed in range(35)] for label in ("red", "green")}
    pictures["still"] = [lamp("amber")] * 35
    pictures["calm"] = [lamp("green")] * 35
    return {name: film(root / f"{name}.mp4", frames, rate=5) for name, frames in pictures.items()}


def write(root, clips, *names):
    for name in names:
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".jpg":
            lamp("red", len(name)).save(path)
        else:
            shutil.copy(clips[path.stem], path)
    return root


def used(listing, root):
    return {(s.split, s.label, str(s.source).removeprefix(f"{root}/").partition("#")[0]) for s in listing.samples}


def sampled(path):
    return stills.sample_clip(str(path), pytest.fail)


@needs("ffmpeg")
@pytest.mark.parametrize(
    ("name", "before", "options", "expected"),
    [
        ("plain.mp4", "", "-c copy", 21),
        ("uneven.mkv", "", "-vf settb=1/1000,setpts=N*33+7*mod(N\\,3) -vsync 0 -enc_time_base 1:1000 -r 1000", 21),
        ("paused.mkv", "", "-vf setpts=PTS+gte(N\\,54)*3600/TB -vsync 0", 21),
        ("trimmed.mp4", "-ss 2.8", "-c copy", 7),
    ],
)
def test_frames_are_sampled_by_the_times_at_which_they_are_shown(tmp_path, name, before, options, expected):
    whole = film(tmp_path / "a.mp4", [lamp("red", seed) for seed in range(126)], rate=30)
    found = sampled(
        ffmpeg(ffmpeg(whole, tmp_path / "one-key.mp4", "-preset ultrafast"), tmp_path / name, options, before)
    )
    assert len(found) == expected
    assert {still.stretch for still in found} == set(range(7))


@needs("ffmpeg")
@pytest.mark.parametrize(("name", "form"), [("a.264", "h264"), ("a.flv", "flv"), ("a.dat", "mpegts"), ("a", "mp4")])
def test_a_video_is_known_by_what_is_in_it(clips, tmp_path, name, form):
    write(tmp_path, clips, "green/green.mp4", "red/red.mp4")
    ffmpeg(tmp_path / "red/red.mp4", tmp_path / "red" / name, f"-c copy -f {form}")
    (tmp_path / "red/red.mp4").write_bytes(np.random.default_rng(0).bytes(100_000))
    (tmp_path / "red/red.mp4").rename(tmp_path / "red/noise.bin")
    (tmp_path / "red/NOTES").write_text("a few words\n" * 9000)
    assert {path for *_, path in used(list_task(tmp_path), tmp_path)} == {"green/green.mp4", f"red/{name}"}


@needs("ffmpeg")
def test_a_clip_that_is_cut_short_is_used_with_a_warning(clips, tmp_path):
    cut = ffmpeg(clips["red"], tmp_path / "a.mkv", "-c copy").read_bytes()
    write(tmp_path / "task", clips, "green/green.mp4", "red/red.mp4")
    (tmp_path / "task/red/red.mp4").write_bytes(cut[: len(cut) // 2])
    listing = list_task(tmp_path / "task")
    assert {sample.label for sample in listing.samples} == {"red", "green"}
    assert [warning for warning in listing.warnings if "red.mp4 is cut short" in warning]


def test_frames_are_sampled_and_near_duplicates_dropped(clips, tmp_path):
    assert [still.number for still in sampled(clips["red"])] == [n for n in range(35) if n % 5 < 4]
    assert [still.number for still in sampled(clips["still"])] == list(range(0, 35, 5))
    quick = film(tmp_path / "a.mp4", [lamp("red", seed) for seed in range(70)], rate=20)
    assert [still.number for still in sampled(quick)] == [n for n in range(70) if n % 10 in (0, 4)]


def test_a_frame_is_the_same_in_any_order_from_a_zip_and_in_another_process(clips, tmp_path):
    archive = shutil.make_archive(tmp_path / "a", "zip", write(tmp_path / "a", clips, "red/red.MOV"))
    frames = [load_pixels(each.picture(), 48) for each in read_video(clips["red"], "red")]
    sources = pickle.loads(pickle.dumps([sample.source for sample in list_task(archive).samples]))
    for i in (3, 4, 4, 20, 1, -1, 0):
        assert np.array_equal(load_pixels(sources[i], 48), frames[sources[i].number])


def test_clips_beside_photos_are_skipped_unless_asked_for(clips, tmp_path):
    photos, beside = ["train/a/1.jpg", "test/b/1.jpg"], ["train/a/red.mp4", "train/a/more/still.mp4"]
    write(tmp_path, clips, *photos, *beside, "train/b/green.mp4")
    listing = list_task(tmp_path)
    assert {path for *_, path in used(listing, tmp_path)} == {*photos, "train/b/green.mp4"}
    assert all("--videos" in listing.skipped[f"{tmp_path}/{path}"] for path in beside)
    assert used(list_task(tmp_path, videos=True), tmp_path) - used(listing, tmp_path) == {
        ("train", "a", path) for path in beside
    }


@pytest.mark.parametrize(("top", "aside"), [("", "Videos/"), ("", ""), ("train/", "raw/"), ("set/", "clips/")])
def test_a_stray_video_does_not_change_the_classes(clips, tmp_path, top, aside):
    write(tmp_path, clips, f"{top}a/1.jpg", f"{top}b/1.jpg", f"{aside}red.mp4")
    assert [sample.label for sample in list_task(tmp_path).samples] == ["a", "b"]


def test_a_table_may_label_clips(clips, tmp_path):
    write(tmp_path, clips, "red.mp4", "green.mp4")
    (tmp_path / "labels.csv").write_text("file,label\nred.mp4,stop\ngreen.mp4,go\n")
    assert used(list_task(tmp_path), tmp_path) == {("train", "stop", "red.mp4"), ("train", "go", "green.mp4")}


@pytest.mark.parametrize("names", [("a/red.mp4", "b/green.mp4"), ("a/still.mp4", "b/calm.mp4")])
@pytest.mark.parametrize("seed", range(3))
def test_validation_takes_whole_stretches(clips, tmp_path, names, seed):
    listing = list_task(write(tmp_path, clips, *names))
    dataset = scan(listing, framed(32), seed=seed)
    train, val = (
        {(listing.samples[i].label, listing.samples[i].source.number // 5) for i in side}
        for side in (dataset.train, dataset.val)
    )
    assert {label for label, _ in val} == {"a", "b"}
    assert not train & val
    assert any("too high" in warning for warning in dataset.warnings)


def test_a_broken_clip_is_listed_and_one_too_long_is_refused(clips, tmp_path, monkeypatch):
    write(tmp_path, clips, "a/red.mp4", "b/green.mp4")
    (tmp_path / "a" / "cut.mp4").write_bytes(clips["red"].read_bytes()[:3000])
    assert "not a readable video" in scan(list_task(tmp_path), framed(32)).skipped[f"{tmp_path}/a/cut.mp4"]
    (tmp_path / "a" / "red.mp4").unlink()
    with pytest.raises(edge_secl.InputError, match=r"cut\.mp4"):
        scan(list_task(tmp_path), framed(32))
    monkeypatch.setattr(stills, "MOST_FRAMES", 30)
    with pytest.raises(edge_secl.InputError, match="more than 30 frames"):
        list_task(tmp_path)


def test_a_task_is_learned_and_scored_from_clips(clips, learn, tmp_path):
    folder = write(tmp_path / "lamps", clips, "red/red.mp4", "red/1.jpg", "green/green.mp4")
    learn(folder, tmp_path / "store", head="gaussian", videos=True)
    predictor = edge_secl.Predictor(tmp_path / "store")
    assert [predictor.predict(lamp(label, 99)).label for label in ("red", "green")] == ["red", "green"]
    assert edge_secl.evaluate(folder, tmp_path / "store")["images"] == 29


def test_a_lesson_takes_a_clip_and_one_beside_photos_only_if_asked(clips, trunk, tmp_path):
    teacher, folder = edge_secl.Teacher(tmp_path / "store", trunk=trunk, size=48), tmp_path / "amber"
    taught = teacher.teach(clips["red"], "lamps", "red", new=True)
    assert [image.path for image in taught.images[:2]] == [f"{clips['red']}#frame={n}" for n in (0, 1)]
    taught = teacher.teach(write(folder, clips, "1.jpg", "still.mp4"), "lamps", "amber", new=True)
    assert (len(taught.images), taught.skipped) == (1, [f"{folder}/still.mp4"])
    assert len(teacher.teach(folder, "lamps", "amber", videos=True).images) == 8
