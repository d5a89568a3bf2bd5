"""Heavy steps on sandboxes take turns."""

import asyncio

from roost_worker.sandbox import turns


async def test_turns_go_in_order_and_a_failure_gives_its_turn_back():
    line, inside, seen = turns.Turns(2), set(), []

    async def step(number):
        async with line.one():
            inside.add(number)
            seen.append((number, len(inside)))
            await asyncio.sleep(0)
            inside.remove(number)
            raise OSError

    await asyncio.gather(*map(step, range(6)), return_exceptions=True)
    assert ([number for number, _ in seen], max(most for _, most in seen)) == (list(range(6)), 2)
    assert not line.are_taken


async def test_a_long_turn_holds_nobody_up_and_is_given_back_only_once(monkeypatch):
    line = turns.Turns(1)
    monkeypatch.setattr(turns, "_LONGEST_TURN_SECONDS", 0)
    async with asyncio.timeout(30), line.one(), line.one():
        pass
    async with line.one():
        assert line.are_taken
