"""An agent that speaks the whole protocol and runs nothing."""

import asyncio

from jupyter_slots.core.machine import Core, Measurements, Offer, Usage
from jupyter_slots.core.messages import (
    Activity,
    Forget,
    Heartbeat,
    Hello,
    KernelReport,
    Phase,
    Run,
    Stop,
    Welcome,
)
from jupyter_slots.core.slots import Slots


class SimulatedAgent:
    def __init__(self, name, cpus=64):
        self.name = name
        self.offer = Offer(
            capacity=Slots({"cpu": cpus, "mem": cpus * 4 * 2**30}),
            cores=[Core(id=number) for number in range(cpus)],
            runtimes=["docker"],
        )
        self.kernels, self.forgotten = {}, []
        self.send = self._timer = None
        self.connections = 0

    def connect(self, send):
        self.send = send
        self.connections += 1
        kernels = list(self.kernels.values())
        send(Hello(version="test", name=self.name, offer=self.offer, kernels=kernels))

    def disconnect(self):
        self.send = None
        if self._timer:
            self._timer.cancel()

    def receive(self, message):
        match message:
            case Welcome():
                self._beat(message.heartbeat_interval)
            case Run(plan=plan):
                for phase in (Phase.PREPARING, Phase.RUNNING):
                    self.kernels[plan.kernel_id] = report = KernelReport(
                        kernel_id=plan.kernel_id, generation=plan.generation, phase=phase
                    )
                    self.send(report)
            case Stop():
                self.kernels.pop(message.kernel_id, None)
                self.send(KernelReport(kernel_id=message.kernel_id, phase=Phase.GONE))
            case Forget():
                self.forgotten.append(message.kernel_id)

    def _beat(self, interval):
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(interval, self._beat, interval)
        usage = Usage(cpu=0.5, mem=2**28, mem_peak=2**29, read_bytes=1, written_bytes=1)
        measured = Measurements(machine=usage, kernels=dict.fromkeys(self.kernels, usage))
        activity = dict.fromkeys(self.kernels, Activity(busy=True))
        self.send(Heartbeat(measurements=measured, activity=activity))
