"""A scripted stand-in for NVML. A card's field is a value, a function or None."""

from types import SimpleNamespace

import pynvml

TOTAL, RESERVED = 80 * 2**30, 480 * 2**20  # the driver keeps the second for itself
HEALTHY = {
    "capability": (9, 0),
    "busy": 80,
    "used": 3 * 2**30,
    "milliwatts": 250_000,
    "millijoules": 7_000_000,
    "degrees": 61,
    "clocks": {pynvml.NVML_CLOCK_SM: 1980, pynvml.NVML_CLOCK_MEM: 2619},
    "reasons": 0,
    "processes": 1,
}


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def spend(self, seconds):
        self.now += seconds


def card(name, uuid, **fields):
    return SimpleNamespace(name=name, uuid=uuid, **HEALTHY | fields)


def refuse(code):
    def call(*_):
        raise pynvml.NVMLError(code)

    return call


def install(monkeypatch, *cards, cuda=13000, broken=None, old_driver=False):
    def read(handle, field):
        value = getattr(handle, field)
        value = value() if callable(value) else value
        return refuse(pynvml.NVML_ERROR_NOT_SUPPORTED)() if value is None else value

    def memory(handle, version=None):
        used = read(handle, "used")
        known = {"total": TOTAL, "free": TOTAL - RESERVED - used}
        if version == pynvml.nvmlMemory_v2:
            return SimpleNamespace(**known, reserved=RESERVED, used=used)
        return SimpleNamespace(**known, used=used + RESERVED)

    def by_uuid(uuid):
        found = [each for each in cards if each.uuid == uuid]
        return found[0] if found else refuse(pynvml.NVML_ERROR_NOT_FOUND)()

    def by_index(index):
        forbidden = getattr(cards[index], "forbidden", False)
        return refuse(pynvml.NVML_ERROR_NO_PERMISSION)() if forbidden else cards[index]

    calls = {
        "nvmlInit": refuse(broken) if broken else lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": by_index,
        "nvmlDeviceGetHandleByUUID": by_uuid,
        "nvmlDeviceGetUUID": lambda h: h.uuid,
        "nvmlDeviceGetName": lambda h: h.name,
        "nvmlDeviceGetCudaComputeCapability": lambda h: h.capability,
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetUtilizationRates": lambda h: SimpleNamespace(gpu=read(h, "busy")),
        "nvmlDeviceGetPowerUsage": lambda h: read(h, "milliwatts"),
        "nvmlDeviceGetTotalEnergyConsumption": lambda h: read(h, "millijoules"),
        "nvmlDeviceGetClockInfo": lambda h, kind: read(h, "clocks")[kind],
        "nvmlDeviceGetComputeRunningProcesses": lambda h: [object()] * read(h, "processes"),
        "nvmlSystemGetDriverVersion": lambda: "550.1",
        "nvmlSystemGetCudaDriverVersion": lambda: cuda,
    }
    renamed = {
        ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"): lambda h, _: read(h, "degrees"),
        (
            "nvmlDeviceGetCurrentClocksEventReasons",
            "nvmlDeviceGetCurrentClocksThrottleReasons",
        ): lambda h: read(h, "reasons"),
    }
    for names, call in renamed.items():
        present, absent = reversed(names) if old_driver else names
        calls |= {present: call, absent: refuse(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)}
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
