"""Board facts from sample sysfs trees, and `doctor`."""

import json
import os
import time

import pytest
from support import cli

from edge_secl.device import doctor, jetson

RAILS = "sys/bus/i2c/devices/1-0040/hwmon/hwmon1"


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def zones(**readings):
    return {
        f"sys/class/thermal/thermal_zone{i}/{file}": value
        for i, (kind, degrees) in enumerate(readings.items())
        for file, value in (("type", f"{kind}-thermal"), ("temp", degrees))
    }


def rails(*channels):
    files = {f"{RAILS}/name": "ina3221"}
    for n, label, millivolts, milliamps in channels:
        files |= {
            f"{RAILS}/in{n}_label": label,
            f"{RAILS}/in{n}_input": millivolts,
            f"{RAILS}/curr{n}_input": milliamps,
        }
    return files


@pytest.fixture
def orin(tmp_path):
    names = {
        "sys/firmware/devicetree/base/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic",
    }
    power = rails((1, "VDD_IN", 5000, 1400), (2, "VDD_SOC", 5000, 300))
    return tree(tmp_path, names | power | zones(cpu=48500, gpu=-256000, PMIC=100000, cv0=0))


def test_a_board_is_named_and_read(orin):
    assert jetson.board(orin) == "NVIDIA Jetson Orin Nano Developer Kit"
    assert jetson.jetpack(orin) == "JetPack 6 (L4T 36.4.3)"
    assert (jetson.temperature(orin), jetson.power(orin)) == (48.5, 7)


def test_a_zone_that_answers_eagain_is_skipped(orin):
    busy = orin / "sys/class/thermal/thermal_zone3/temp"
    busy.unlink()
    os.mkfifo(busy)
    with os.fdopen(os.open(busy, os.O_RDWR)):  # an open, empty pipe answers a non-blocking read with EAGAIN
        assert jetson.temperature(orin) == 48.5


def test_without_a_total_the_rails_are_summed(tmp_path):
    channels = (
        (1, "VDD_GPU_SOC", 20000, 100),
        (2, "VDD_CPU_CV", 20000, 50),
        (3, "NC", 1, 9000),
        (7, "sum", 9000, 9000),
    )
    assert jetson.power(tree(tmp_path, rails(*channels))) == 3


def test_agx_orins_memory_rail_is_not_counted_twice(tmp_path):
    first = rails((1, "VDD_GPU_SOC", 20000, 100), (2, "VDD_CPU_CV", 20000, 50), (3, "VIN_SYS_5V0", 5000, 800))
    second = {name.replace("1-0040", "1-0041"): text for name, text in rails((2, "VDDQ_VDD2_1V8AO", 5000, 100)).items()}
    assert jetson.power(tree(tmp_path, first | second)) == 7


def test_thors_total_is_read_from_its_ina238(tmp_path):
    total = {
        f"sys/bus/i2c/devices/2-0044/hwmon/hwmon5/{x}": y for x, y in (("name", "ina238"), ("power1_input", 41500000))
    }
    parts = rails((1, "VDD_GPU", 20000, 500), (2, "VDD_CPU_SOC_MSS", 20000, 400), (3, "VIN_SYS_5V0", 5000, 1000))
    assert jetson.power(tree(tmp_path, parts | total)) == 41.5


def test_another_machine_has_none_of_it(tmp_path):
    with jetson.EnergyMeter(tmp_path) as energy:
        assert {read(tmp_path) for read in (jetson.board, jetson.jetpack, jetson.temperature, jetson.power)} == {None}
    assert energy.joules is None


def test_energy_is_power_over_time(orin):
    began = time.monotonic()
    with jetson.EnergyMeter(orin) as energy:
        time.sleep(0.4)
    assert 7 * 0.2 < energy.joules <= 7 * (time.monotonic() - began)


def test_work_waits_until_a_hot_board_has_cooled(orin, monkeypatch):
    cooling, told = [88000, 85000, 80000], []
    tree(orin, zones(cpu=95000))
    monkeypatch.setattr(time, "sleep", lambda _: tree(orin, zones(cpu=cooling.pop(0))))
    jetson.Thermostat(orin).pausing(lambda doing, *_: told.append(doing))("Training", 1, 9)
    assert not cooling and told[0] == "Training" and told[1].startswith("Paused")


def test_doctor_gives_each_fault_a_remedy(orin, monkeypatch):
    tree(orin, zones(cpu=95000))
    cpu_only = {"version": "1", "gpu": None, "listed": "CUDAExecutionProvider", "used": "CPUExecutionProvider"}
    monkeypatch.setattr(doctor, "probe", lambda _: cpu_only)
    faults = {finding.subject: finding.remedy for finding in doctor.examine(orin) if finding.remedy}
    assert set(faults) == {"temperature", "torch", "onnxruntime"} and "does not load" in faults["onnxruntime"]
    monkeypatch.setattr(doctor, "probe", lambda _: {"error": "no kernel image is available"})
    assert all("JetPack" in finding.remedy for finding in doctor.examine(orin)[-2:])


def test_a_probe_survives_a_crash():
    assert "exit code" in doctor.probe("import os; os.abort()")["error"]


def test_doctor_tries_a_real_kernel_and_session():
    found = {check["subject"]: check["found"] for check in json.loads(cli("doctor", "--json").stdout)["checks"]}
    assert "a kernel ran" in found["torch"] and "a session ran" in found["onnxruntime"]
