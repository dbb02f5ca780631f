import asyncio
import signal
import threading

import pytest

from cascade.utils.event_loop_thread import EventLoopThread


@pytest.fixture
def default_interrupt_handler():
    """Make SIGINT raise KeyboardInterrupt: a shell's background jobs start with it ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


async def wait_for_cancellation(cleaned_up):
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.01)
        cleaned_up.set()


def test_run_coroutine_inside_running_loop():
    async def run_nested():
        with EventLoopThread() as loop:
            return loop.run_coroutine(asyncio.sleep(0, "result"))

    assert asyncio.run(run_nested()) == "result"


@pytest.mark.usefixtures("default_interrupt_handler")
def test_run_coroutine_interrupt_cancels_and_allows_cleanup():
    cleaned_up = threading.Event()

    async def send_interrupt():
        await asyncio.sleep(0.2)  # lets the main thread start waiting for the result
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await wait_for_cancellation(cleaned_up)

    with EventLoopThread() as loop:
        with pytest.raises(KeyboardInterrupt):
            loop.run_coroutine(send_interrupt())
        assert cleaned_up.wait(30)


def test_close_waits_for_cleanup_of_pending_tasks():
    cleaned_up = threading.Event()

    async def start_task():
        return asyncio.create_task(wait_for_cancellation(cleaned_up))

    with EventLoopThread() as loop:
        task = loop.run_coroutine(start_task())
    assert task.cancelled()
    assert cleaned_up.is_set()
