"""The Modbus server, with `mbpoll` as the PLC. The test plays the station's loop, so it decides what happens when."""

import math
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import fields, replace

import pytest
from filming import needs
from plc import COILS, HOLDING, INPUTS, REGISTERS, Bits, Plc, Refused

from edge_secl.errors import InputError
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.defect.answers import DefectPrediction
from edge_secl.kinds.objects.answers import ObjectsPrediction
from edge_secl.station import controls as controls_module
from edge_secl.station.answers import placed
from edge_secl.station.controls import QUEUE, Controls, Counts
from edge_secl.station.jobs import Job
from edge_secl.station.outputs import modbus
from edge_secl.station.outputs.modbus import gate, registers, server
from edge_secl.station.outputs.modbus.access import access_of
from edge_secl.station.outputs.output import News
from edge_secl.station.results import Result
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Source
from tools.servers import HOST, wait_until

pytestmark = needs("mbpoll")
CAMERA = Source("camera", lambda: None)
PLACE = {"path": "camera", "frame": 0, "time": 0.0, "region": None, "skipped": 0}
GOOD = placed(Prediction, vars(Prediction("lamps", "green", 0.9876, False, {}, 1, 0.0, 1, verdict="pass")) | PLACE)
BAD = replace(GOOD, label="red", class_id=2, verdict="fail", reason="bad_class")
PASSED, FAILED, BUSY = Bits(1, 1, 1), Bits(1, 1), Bits(1)
READ_JOB, JOB_ONE = bytes.fromhex("0007 0000 0006 01 03 0000 0001"), bytes.fromhex("0007 0000 0005 01 03 02 0001")


def empty(kind):
    return dict.fromkeys(field.name for field in fields(kind))


class Clock:
    """Stands still until a test moves it."""

    def __init__(self):
        self.now = 1000.0

    def monotonic(self):
        return self.now

    def time(self):
        return self.now + 1e9


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (controls_module, registers, gate):
        monkeypatch.setattr(module, "time", clock)
    return clock


class Station:
    def __init__(self, clock, source=CAMERA, **options):
        self.clock, self.plc, self.results = clock, Plc(), 0
        settings = WatchSettings(**{"modbus": self.plc.address} | options)
        jobs = [Job(1, "lamps", find=settings.find), Job(2, "bolts", find=settings.find)]
        self.controls = Controls(jobs, settings.timeout, settings.trigger)
        self.output = modbus.output(settings, source, self.controls)

    def tick(self, seconds=0.0, problem=None, current=()):
        self.clock.now += seconds
        self.controls.beat(problem)
        self.output.tell(News(not problem, current))

    def judge(self, *answers, error=None, age=0.0, told=True):
        trigger = self.controls.arrived.popleft() if self.controls.arrived else None
        job = trigger.job if trigger else self.controls.job
        self.results += 1
        result = Result(self.results, job, self.clock.time() - age, answers, error, trigger=trigger)
        self.controls.record(result)
        if told:
            self.output.tell(News(not error, answers, answers, result=result))

    def passes(self):
        self.plc.trigger()
        self.judge(GOOD)
        assert self.plc.bits() == PASSED


@pytest.fixture
def start(clock):
    with ExitStack() as stack:

        def start(**options):
            station = Station(clock, **options)
            stack.enter_context(station.output)
            station.tick()
            return station, station.plc

        yield start


def test_a_trigger_clears_the_last_result_and_then_gets_its_own(start):
    station, plc = start(trigger=True)
    assert plc.bits() == BUSY
    station.passes()
    assert plc.words()[1:] == (1, 1, 1, 988, 0, 1, 1, 0)
    plc.trigger()
    assert (plc.bits(), plc.words()[1:6], plc.read(COILS, 0, 2)) == (BUSY, (1, 0, 0, 0, 0), [0, 0])
    station.judge(GOOD, BAD)
    assert (plc.bits(), plc.words()[1:]) == (FAILED, (2, 2, 1, 988, 0, 1, 1, 1))
    plc.write(COILS, 0, 0, 0)
    assert not station.controls.waiting
    plc.write(COILS, 0, 1, 1)
    station.judge(replace(GOOD, verdict=None))
    assert (plc.bits(), plc.words().verdict, station.controls.counts) == (FAILED, 0, (0, 0, 1))


def test_only_the_last_of_several_triggers_is_shown(start):
    station, plc = start(trigger=True)
    plc.trigger()
    plc.trigger()
    station.judge(GOOD)
    assert plc.bits() == BUSY
    station.judge(BAD)
    station.tick(60)
    assert plc.bits() == FAILED


def test_another_callers_result_is_never_taken_for_the_plcs(start):
    station, plc = start(trigger=True)
    station.controls.trigger()
    plc.trigger()
    station.controls.trigger()
    station.judge(GOOD)
    assert plc.bits() == BUSY
    station.judge(BAD)
    station.judge(GOOD)
    assert (plc.bits(), plc.words().number) == (FAILED, 2)
    station.tick(registers.HOLD_SECONDS)
    assert (plc.bits(), plc.words().number) == (PASSED, 3)
    station.controls.trigger()
    assert plc.bits() == BUSY
    station.judge(BAD, told=False)
    assert plc.bits() == FAILED


def test_numbers_wrap_or_stop_at_their_registers_size(start):
    station, plc = start(trigger=True)
    station.results, station.controls.heartbeat = 2**16 + 4, 2**16 + 7
    station.controls.counts = Counts(2**32 + 70_000, 2**16 - 1)
    plc.trigger()
    station.judge(placed(DefectPrediction, empty(DefectPrediction) | vars(BAD) | {"score": math.inf}))
    assert plc.words() == (7, 5, 2, 2, 65_535, 0, 1, 70_000, 2**16)
    plc.write(COILS, 0, 1, 1)
    station.judge(placed(ObjectsPrediction, empty(ObjectsPrediction) | PLACE | {"objects": [{}] * 3}))
    assert plc.words()[1:] == (6, 0, 0, 0, 3, 1, 0, 0)


def test_a_job_change_withdraws_the_old_jobs_pass(start):
    station, plc = start(trigger=True)
    station.passes()
    for unchanged in (1, 0):  # as a PLC writes in every cycle
        plc.write(HOLDING, 0, unchanged)
        assert plc.bits() == PASSED
    plc.write(HOLDING, 0, 2)
    assert (plc.bits(), plc.words().job, plc.read(HOLDING, 0)) == (BUSY, 2, [2])
    station.passes()
    station.controls.change_job("lamps")
    assert plc.bits() == PASSED  # the PLC has yet to read it
    station.tick(registers.HOLD_SECONDS)
    assert (plc.bits(), plc.words().job) == (BUSY, 1)


def test_a_job_that_is_not_there_is_a_fault_until_one_is_chosen(start, caplog):
    station, plc = start(trigger=True)
    for _ in range(2):
        with pytest.raises(Refused, match="Illegal data value"):
            plc.write(HOLDING, 0, 3)
    assert caplog.text.count("The jobs are 1 (lamps), 2 (bolts)") == 1
    station.tick(60)
    plc.trigger()
    station.judge(GOOD)
    assert (plc.bits(), plc.words().verdict, plc.words().job) == (Bits(valid=1, fault=1), 3, 1)
    plc.write(HOLDING, 0, 1)
    assert plc.bits() == FAILED
    station.passes()


def test_a_pass_ends_with_the_camera_and_does_not_return_with_it(start):
    station, plc = start(trigger=True)
    station.passes()
    station.tick(problem="no frame for 3 s")
    station.tick()
    assert (plc.bits(), plc.words().verdict) == (FAILED, 3)


def test_a_stuck_loop_is_a_fault_and_stops_the_heartbeat(start, clock):
    station, plc = start(trigger=True)
    station.passes()
    before = plc.words().heartbeat
    clock.now += 3.1
    assert (plc.bits(), plc.words().heartbeat) == (Bits(valid=1, fault=1), before)
    station.tick()
    assert (plc.bits(), plc.words().heartbeat) == (FAILED, before + 1)


def test_a_full_queue_fails_the_trigger_whatever_those_before_it_get(start):
    station, plc = start(trigger=True)
    for _ in range(QUEUE):
        plc.trigger()
    assert plc.bits() == Bits()
    plc.trigger()
    assert (plc.bits(), plc.words().verdict) == (Bits(valid=1, fault=1), 3)
    station.tick(60)
    for _ in range(QUEUE):
        station.judge(GOOD)
    assert (plc.bits(), plc.words().verdict) == (FAILED, 3)


def test_without_triggers_pass_follows_the_current_answer(start, caplog):
    station, plc = start()
    station.judge(GOOD)
    assert plc.bits() == PASSED
    station.tick(problem="The answer took longer than --timeout.", current=[GOOD])
    assert plc.bits() == Bits(fault=1)
    station.tick(current=[GOOD])  # which --on-change does not report again
    assert plc.bits() == PASSED
    station.tick()
    assert plc.bits() == BUSY
    plc.trigger()
    assert plc.bits() == Bits(valid=1, fault=1)
    assert "Start it with --trigger" in caplog.text


def test_each_failed_part_gets_its_signal_a_set_time_after_its_frame(start):
    station, plc = start(find="motion", reject_delay=1.0, reject_length=0.2)
    station.judge(BAD, age=0.7)
    station.judge(GOOD, age=0.4)
    station.judge(error="Too many parts are waiting.", age=0.1)
    signal = ""
    for seconds in [0.05] + [0.1] * 12:
        station.tick(seconds)
        signal += str(plc.bits().reject)
    assert signal == "0001100001100"
    assert not plc.bits().fault


@pytest.mark.parametrize("answer", [GOOD, BAD])
def test_a_verdict_that_is_too_late_for_the_gate_is_a_fault_and_no_signal(start, caplog, answer):
    station, plc = start(find="motion", reject_delay=0.5, reject_length=1.0)
    station.judge(answer, age=0.6)
    assert plc.bits() == Bits(valid=1, fault=1)
    assert "--reject-delay" in caplog.text
    station.tick(controls_module.ALARM_SECONDS)
    assert plc.bits() == FAILED


def test_any_unit_is_answered_and_an_address_off_the_map_is_refused(start):
    station, plc = start(trigger=True)
    assert [plc.read(HOLDING, 0, unit=unit) for unit in (0, 17, 255)] == [[1]] * 3
    assert plc.read(INPUTS, 0, 16) == [1] + [0] * 15
    for table, address, count in ((COILS, 16, 1), (INPUTS, 1, 16), (REGISTERS, 1, 12), (HOLDING, 1, 1)):
        with pytest.raises(Refused, match="Illegal data address"):
            plc.read(table, address, count)
    for words in ((COILS, 2, 1), (COILS, 0, 1, 0, 1), (HOLDING, 1, 2), (HOLDING, 0, 2, 2)):
        with pytest.raises(Refused, match="Illegal data address"):
            plc.write(*words)
    assert (station.controls.waiting, station.controls.job.number) == (0, 1)


def connect(plc, source=HOST):
    return socket.create_connection((HOST, plc.port), 30, (source, 0))


def ask(connection, request):
    """The reply, which is empty if the server hangs up."""
    with suppress(ConnectionError):
        connection.sendall(request)
        header = connection.recv(6, socket.MSG_WAITALL)
        return header and header + connection.recv(header[-1], socket.MSG_WAITALL)
    return b""


def test_requests_are_answered_however_tcp_cuts_them_and_a_write_is_echoed(start):
    _, plc = start(trigger=True)
    with connect(plc) as connection:
        connection.sendall(READ_JOB[:3])
        time.sleep(0.05)
        assert [ask(connection, READ_JOB[3:] + READ_JOB), ask(connection, b"")] == [JOB_ONE] * 2
        for write in ("0001 0000 0006 09 05 0000 ff00", "0002 0000 0006 09 06 0000 0000"):
            assert ask(connection, bytes.fromhex(write)) == bytes.fromhex(write)
        for request, refusal in (("0006 01 08 0004 0000", "88 01"), ("0006 01 04 0000 0000", "84 03")):
            assert ask(connection, bytes.fromhex(f"0003 0000 {request}")) == bytes.fromhex(
                f"0003 0000 0003 01 {refusal}"
            )
        assert ask(connection, bytes.fromhex("0003 0000 0003 01 05 00")) == bytes.fromhex("0003 0000 0003 01 85 03")
        assert ask(connection, b"POST / HTTP/1.1\r\n\r\n" + READ_JOB) == b""


def test_only_listed_clients_are_answered(start, caplog):
    _, plc = start(modbus_allow=["127.0.0.2, 127.0.1.0/24"])
    for source, reply in (("127.0.0.2", JOB_ONE), ("127.0.1.9", JOB_ONE), (HOST, b""), (HOST, b"")):
        with connect(plc, source) as connection:
            assert ask(connection, READ_JOB) == reply
    assert caplog.text.count(f"add --modbus-allow {HOST}") == 1


def test_dead_connections_make_room_and_do_not_hold_up_the_end(clock):
    station = Station(clock)
    with ExitStack() as clients:
        with station.output:
            live, dead = clients.enter_context(connect(station.plc)), []
            for _ in range(server.CONNECTIONS):
                dead.append(clients.enter_context(connect(station.plc)))
                assert ask(dead[-1], READ_JOB) == ask(live, READ_JOB) == JOB_ONE
            assert ask(dead[0], READ_JOB) == b""
            with pytest.raises(InputError, match="Stop the program that has the port"):
                Station(clock, modbus=station.plc.address).output.__enter__()
        wait_until(lambda: ask(live, READ_JOB) == b"")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modbus": "0.0.0.0:5020"}, "Name the clients"),
        ({"modbus": "[::]:5020", "modbus_allow": " "}, "Name the clients"),
        ({"modbus": "5020"}, "such as 127.0.0.1:5020"),
        ({"modbus": "127.0.0.1"}, "such as 127.0.0.1:5020"),
        ({"modbus": "127.0.0.1:70000"}, "from 1 to 65535"),
        ({"modbus_allow": "plc"}, "a client's IP address"),
        ({"modbus_allow": "127.0.0.2/8"}, "a whole network"),
        ({"modbus_allow": "::1"}, "could never connect"),
        ({"modbus": None, "modbus_allow": HOST}, "Add --modbus"),
        ({"modbus": None, "reject_delay": 1}, "Add --modbus"),
        ({"reject_delay": 1}, "Add --find"),
        ({"find": "motion", "reject_delay": 250}, "Give seconds"),
        ({"find": "motion", "reject_delay": 1, "reject_length": math.nan}, "--reject-length is nan"),
        ({"find": "motion", "reject_delay": 1, "source": replace(CAMERA, live=False)}, "serve --camera"),
    ],
)
def test_a_mistake_in_the_options_is_named(clock, options, message):
    with pytest.raises(InputError, match=message):
        Station(clock, **options)


def test_loopback_needs_no_list_in_any_spelling():
    assert [str(access_of(x, ())) for x in (" LocalHost:502", "[::1]:502")] == ["127.0.0.1:502", "[::1]:502"]
