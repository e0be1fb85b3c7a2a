"""The script's side: threads that start and stop a recorder's takes, and report on its streams."""

import base64
import queue
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from hflow.errors import HflowError, UsageError
from hflow.record.take import Take, plain
from hflow.ui.collect.processes import CUT_SHORT, Link, LinkMessage

if TYPE_CHECKING:
    from hflow.record.recorder import Recorder

REPORT_PERIOD_S = 0.2


class CollectPage:
    """A recording script's link to the Collect page, which `hflow.ui.attach` returns."""

    def __init__(self, recorder: "Recorder") -> None:
        try:
            self._link = Link.to_server()
        except (KeyError, OSError):
            raise UsageError(
                "no Collect page is waiting for this script. "
                "Start it with `hflow ui -w WORKSPACE --collect SCRIPT`."
            ) from None
        self._recorder = recorder
        self._take: Take | None = None
        self._orders: queue.SimpleQueue[LinkMessage | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._link.send("attached", folder=str(recorder.folder))
        self._obeying = threading.Thread(target=self._obey, name="hflow-takes", daemon=True)
        self._obeying.start()
        for job in self._listen, self._report:
            threading.Thread(target=job, name="hflow-link", daemon=True).start()

    @property
    def is_open(self) -> bool:
        """False once `hflow ui` has stopped, or wants the script to end."""
        return not self._closed.is_set()

    def wait(self, timeout_s: float | None = None) -> bool:
        """Wait until the page closes or `timeout_s` passes, and return `is_open`.

        This is for a script whose work is done by other threads.
        """
        return not self._closed.wait(timeout_s)

    def end_take(self, /, **metadata: object) -> None:
        """End the take as the right arrow would, with `metadata` such as `success`.

        This never blocks.
        """
        fields = plain(metadata)  # what cannot be stored is refused here, to the caller
        if take := self._recorder.take:
            self._orders.put({"kind": "stop", "metadata": fields, "only": take})

    def __enter__(self) -> Self:
        """Use the link in a `with` block, which closes it."""
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        """Ctrl-C ends the block quietly, as the server's stopping does."""
        if isinstance(error, Exception):
            self._link.send("crashed", error=f"{type(error).__name__}: {error}")
        self._orders.put(None)
        self._obeying.join()
        self._link.close()
        return isinstance(error, KeyboardInterrupt)

    def _listen(self) -> None:
        for order in self._link.messages():
            self._orders.put(order)
        self._orders.put(None)

    def _obey(self) -> None:
        try:
            while order := self._next_order():
                try:
                    if order["kind"] == "start":
                        self._start(order["metadata"])
                    elif order.get("only", self._take) is self._take:
                        self._stop(order["metadata"])
                except HflowError as error:
                    self._link.send("failed", error=str(error))
            with suppress(HflowError):
                self._stop(CUT_SHORT)
        finally:
            self._closed.set()

    def _next_order(self) -> LinkMessage | None:
        while True:
            with suppress(queue.Empty):
                return self._orders.get(timeout=REPORT_PERIOD_S)
            if self._take and self._take is not self._recorder.take:  # the script stopped it
                return {"kind": "stop", "metadata": {}}

    def _start(self, metadata: LinkMessage) -> None:
        self._take = self._recorder.start(**metadata)
        self._link.send("started", path=str(self._take.path))

    def _stop(self, metadata: LinkMessage) -> None:
        take, self._take = self._take, None
        if take:
            if self._recorder.take in (take, None):
                with suppress(UsageError):  # the script was first, and the file is now closed
                    self._recorder.stop(**metadata)
            self._link.send("stopped")

    def _report(self) -> None:
        while self.wait(REPORT_PERIOD_S):
            diagnostics = self._recorder.diagnostics()
            cameras = (each["topic"] for each in diagnostics["streams"] if each["kind"] == "camera")
            previews = {
                topic: base64.b64encode(picture).decode()
                for topic in cameras
                if (picture := self._recorder.preview(topic))
            }
            self._link.send("diagnostics", diagnostics=diagnostics, previews=previews)
