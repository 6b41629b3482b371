"""Finds the cheapest tile for a stage that fits the room in the scratchpad."""

import heapq

from systoflow_systolic.compiler.plan.tile_prices import Price, TilePrices
from systoflow_systolic.compiler.plan.tiles import Tile, Tiles

_MOST_TRIES = 200


def best_tile(tiles: Tiles, prices: TilePrices, room: int) -> Tile:
    """The cheapest tile that fits, among those that halving the largest gives, again and again."""
    tile = _search(tiles, prices, room)
    # If the search gave up before any tile fitted, go on halving greedily.
    while prices.price(tile).room > room and (halves := list(tiles.halves(tile))):
        tile = min(halves, key=lambda half: _bulk(prices.price(half), room))
    return tile


def _search(tiles: Tiles, prices: TilePrices, room: int) -> Tile:
    """The best of a limited number of tiles: the nearest to fitting, and then the fastest.

    Halving never lessens the work, only the wait for the first load and the last store. So tiles
    are tried in the order of their work, until that alone is more than the best's whole price.
    """
    best = tiles.largest()
    tried = {best: prices.price(best)}
    to_halve = [(0.0, best)]  # A heap, by work.

    def rank(tile: Tile) -> tuple[float, float]:
        price = tried[tile]
        return max(price.room - room, 0), price.working + price.waiting

    while to_halve and len(tried) < _MOST_TRIES:
        working, tile = heapq.heappop(to_halve)
        excess, cycles = rank(best)
        if not excess and (working >= cycles or not tried[best].waiting):
            break
        for half in tiles.halves(tile):
            if half not in tried:
                tried[half] = prices.price(half)
                heapq.heappush(to_halve, (tried[half].working, half))
                best = min(best, half, key=rank)
    return best


def _bulk(price: Price, room: int) -> float:
    """Work times room, which is least for the halving that frees the most for what it costs."""
    return price.working * max(price.room, room)
