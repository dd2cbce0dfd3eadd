"""A TCP relay between pilotq and the servers that a test started, which can fail as a network does."""

import asyncio
import contextlib
import threading


class _Wire:
    def __init__(self, *writers):
        self.writers, self.silent = writers, False

    def reset(self):
        for writer in self.writers:
            writer.transport.abort()


class Network:
    """Each of its loopback addresses is one party's way to the servers, and fails by itself."""

    def __init__(self, addresses, targets):
        """`targets` gives, for each server's name, a function that returns its port on 127.0.0.1."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._wires = {address: set() for address in addresses}
        self._flowing = {address: asyncio.Event() for address in addresses}
        self._listeners, self.ports = [], {}
        for address in addresses:
            self.resume(address)
        for name, target in targets.items():
            self.ports[name] = self._wait(self._listen(addresses, target))

    def cut(self, address):
        """Resets its connections."""
        self._loop.call_soon_threadsafe(lambda: [wire.reset() for wire in self._wires[address]])

    def half_open(self, address):
        """Its present connections carry nothing ever again, and neither end is told. New ones work."""
        self._loop.call_soon_threadsafe(lambda: [setattr(wire, "silent", True) for wire in self._wires[address]])

    def stall(self, address):
        """What is sent arrives after `resume`, even if its sender has given up by then."""
        self._loop.call_soon_threadsafe(self._flowing[address].clear)

    def resume(self, address):
        self._loop.call_soon_threadsafe(self._flowing[address].set)

    def close(self):
        self._wait(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _listen(self, addresses, target):
        """A site's `address` changes only the host, so all share one port."""
        port = 0
        for address in addresses:
            self._listeners.append(await asyncio.start_server(lambda *ends: self._relay(target, *ends), address, port))
            port = self._listeners[-1].sockets[0].getsockname()[1]
        return port

    async def _relay(self, target, reader, writer):
        address, wire = writer.get_extra_info("sockname")[0], _Wire(writer)
        with contextlib.suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target())
            self._wires[address].add(wire := _Wire(writer, far_writer))
            await asyncio.gather(
                *(self._carry(address, wire, *way) for way in ((reader, far_writer), (far_reader, writer)))
            )
        self._wires[address].discard(wire)
        wire.reset()

    async def _carry(self, address, wire, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                await self._flowing[address].wait()
                if not wire.silent:
                    writer.write(data)
                    await writer.drain()
        await self._flowing[address].wait()
        if not wire.silent:
            writer.close()

    async def _close(self):
        for listener in self._listeners:
            listener.close()
        relays = asyncio.all_tasks() - {asyncio.current_task()}
        for relay in relays:
            relay.cancel()
        await asyncio.gather(*relays, return_exceptions=True)
