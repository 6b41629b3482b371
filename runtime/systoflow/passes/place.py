"""Placement: give every node a device, the same one every time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple, NoReturn

from systoflow.framework import DeviceSpec, GraphDef, Node, errors, find_op
from systoflow.framework.device import Affinity, Device, Offer, Refusal
from systoflow.framework.device_spec import task_of
from systoflow.framework.metadata import ReasonCode
from systoflow.passes.subgraphs import map_subgraphs

Devices = Mapping[str, Device | None]
"""Devices by full name, the preferred first. A CPU is None, and the first is a CPU."""
_Follower = tuple[Node, list[str]]  # An op that only moves data, and the accelerators that can.

# These compute nothing, so a request for an accelerator puts them on the CPU beside it.
BOOKKEEPING = frozenset({"Argument", "Const", "NoOp", "Placeholder"})


class Placed(NamedTuple):
    """A graph in which each node has the full name of a device."""

    graph: GraphDef
    reasons: Mapping[str, Refusal]  # By node: why it is on a CPU and not on an accelerator.


def place(graph: GraphDef, devices: Devices, soft: bool = False) -> Placed:
    """Honour requests and colocation; otherwise use an accelerator that wants the node.

    With `soft`, a request that cannot be met is widened; without, it is an error.
    """
    placer = _Placer(graph, devices, soft)
    return Placed(placer.place(graph, next(iter(devices))), placer.reasons)


class _Candidates(NamedTuple):
    """The devices that match one request, in one task."""

    cpu: str
    accelerators: tuple[Device, ...]
    insists: bool  # The request names the accelerators' type.


class _Placer:
    """Places a graph and its subgraphs, and notes why each node that stays on a CPU does."""

    def __init__(self, graph: GraphDef, devices: Devices, soft: bool) -> None:
        self.reasons: dict[str, Refusal] = {}
        self._devices = devices
        self._soft = soft
        self._has_accelerators = any(devices.values())
        self._matching = cache(self._match)
        self._groups = _colocation_groups(graph)
        self._group_devices: dict[str, str] = {}
        # Arithmetic on constants that an accelerator refuses is simply folded on the CPU.
        self._constant: set[str] = set()
        for node in graph.walk() if self._has_accelerators else ():
            if find_op(node.op).foldable and self._constant.issuperset(e.node for e in node.inputs):
                self._constant.add(node.name)

    def place(self, graph: GraphDef, home: str) -> GraphDef:
        """`graph` with its devices chosen. Arguments go to `home`, the device that calls it."""
        offered = self._by_offers(graph, home) if self._has_accelerators else {}
        nodes = {}
        for name, node in graph.nodes.items():
            device = (
                offered.get(name)
                or self._fixed(node, home)
                or self._candidates(node.device, node).cpu
            )
            if node.op in BOOKKEEPING and self._devices[device] is not None:
                device = self._candidates(task_of(device), node).cpu
            if node.attrs:
                node = map_subgraphs(node, partial(self.place, home=device))
            nodes[name] = node.on(device)
        return graph.with_nodes(nodes)

    def _fixed(self, node: Node, home: str) -> str | None:
        """The device of a node that has no choice of its own: an argument, or one of a group."""
        if node.op == "Argument":
            return home
        group = node.colocation or node.name
        return self._group_device(group) if group in self._groups else None

    def _by_offers(self, graph: GraphDef, home: str) -> dict[str, str]:
        """Each node's device, by what the accelerators offer. See `_follow` for data movement."""
        chosen: dict[str, str] = {}
        followers: list[_Follower] = []
        for node in graph.nodes.values():
            if device := self._fixed(node, home):
                chosen[node.name] = device
                continue
            near = _makers(node, graph, chosen)
            chosen[node.name], beside = self._choose([(node, graph)], node.device, near)
            if beside and not self._join_if_one(node, beside, near, chosen):
                followers.append((node, beside))
        self._follow(followers, graph, chosen)
        return chosen

    def _follow(self, followers: list[_Follower], graph: GraphDef, chosen: dict[str, str]) -> None:
        """Move the ops that only move data, and whose inputs no one accelerator makes.

        Such an op joins an accelerator that has all its readers, or whose program it would cut in
        two. Those after it may then find that the accelerator makes all their inputs.
        """
        upstream: dict[str, set[str]] = {}  # The devices that its data has come through.
        for node, _ in followers:
            sources = (upstream.get(edge.node, ()) for edge in node.inputs)
            upstream[node.name] = _makers(node, graph, chosen).union(*sources)
        left = []
        for node, beside in reversed(followers):
            readers = {chosen[user.name] for edge in node.edges() for user in graph.consumers(edge)}
            around = readers.intersection(upstream[node.name], beside)
            if not self._join_if_one(node, beside, around or readers, chosen):
                left.append((node, beside))
        for node, beside in reversed(left):
            self._join_if_one(node, beside, _makers(node, graph, chosen), chosen)

    def _join_if_one(
        self, node: Node, beside: list[str], devices: set[str], chosen: dict[str, str]
    ) -> bool:
        """Move `node` if `devices` is a single one of those that would have it."""
        if len(devices) != 1 or not devices.issubset(beside):
            return False
        (chosen[node.name],) = devices
        self.reasons.pop(node.name, None)
        return True

    def _group_device(self, group: str) -> str:
        """The one device of a colocation group, which meets all its members' requests."""
        if group not in self._group_devices:
            members = self._groups[group]
            request = DeviceSpec()
            for node, _ in members:
                own = DeviceSpec.from_string(node.device)
                if not (own.is_compatible_with(request) or self._soft):
                    _fail(node, f"it asks for {own}, but must share {request} with {group!r}")
                request = own.make_merged_spec(request)
            self._group_devices[group] = self._choose(members, request.to_string(), set())[0]
        return self._group_devices[group]

    def _choose(
        self, members: Sequence[tuple[Node, GraphDef]], request: str, near: set[str]
    ) -> tuple[str, list[str]]:
        """The device for nodes that must stay together; of equal offers, one `near` them.

        With a CPU come the accelerators that would take the nodes beside a neighbour of theirs.
        """
        cpu, accelerators, insists = self._candidates(request, members[0][0])
        working = [(node, graph) for node, graph in members if node.op not in BOOKKEEPING]
        if not (working and self._has_accelerators) or any(n.subgraphs() for n, _ in working):
            return cpu, []
        refusals: list[Refusal] = []
        wanted: list[tuple[float, bool, int, str]] = []  # Cost, is far, rank, and the name.
        beside = []
        for device in accelerators:
            answer, refused = _joint_offer(device, working)
            if isinstance(answer, Refusal):
                refusals.append(answer)
            elif insists or answer.affinity is Affinity.ALWAYS:
                wanted.append((answer.cost, device.name not in near, len(wanted), device.name))
            elif answer.affinity is Affinity.BESIDE:
                refusals.append(
                    Refusal("the nodes beside it are on the CPU", ReasonCode.NEIGHBOURS)
                )
                beside.append(device.name)
            else:
                text = f"it runs on {device.device_type} only when it is placed there"
                refusals.append(Refusal(text, ReasonCode.ON_REQUEST))
        if wanted:
            return min(wanted)[-1], []
        reason = _summed_up(
            refusals or [Refusal(f"it was placed on {request}", ReasonCode.REQUESTED)]
        )
        if insists and not self._soft and refused.name not in self._constant:
            _fail(refused, f"it asks for {request}, which cannot run it: {reason.reason}")
        self.reasons.update((node.name, reason) for node, _ in working)
        return cpu, beside

    def _candidates(self, request: str, node: Node) -> _Candidates:
        if (found := self._matching(request)) is None:
            _fail(node, f"it asks for {request}, but the devices are {', '.join(self._devices)}")
        return found

    def _match(self, request: str) -> _Candidates | None:
        """The devices that suit a request. If it is soft, its index and its type may be let go."""
        spec = DeviceSpec.from_string(request)
        names = [n for n in self._devices if DeviceSpec.from_string(n).is_compatible_with(spec)]
        if not names:
            if not self._soft:
                return None
            if spec.device_index is not None:
                return self._match(spec.replace(device_index=None).to_string())
            return self._match(task_of(request) if spec.device_type else "")
        task = task_of(names[0])
        cpus = (n for n in (*names, *self._devices) if not self._devices[n] and task_of(n) == task)
        accelerators = (self._devices[name] for name in names if task_of(name) == task)
        insists = spec.device_type not in (None, "CPU")
        return _Candidates(next(cpus), tuple(filter(None, accelerators)), insists)


def _joint_offer(
    device: Device, members: Sequence[tuple[Node, GraphDef]]
) -> tuple[Offer | Refusal, Node]:
    """The first refusal and its node; or else the keenest affinity, at the summed cost."""
    offers = []
    for node, graph in members:
        if isinstance(answer := device.offer(node, graph), Refusal):
            return answer, node
        offers.append(answer)
    keenest = min((offer.affinity for offer in offers), key=lambda affinity: affinity.value)
    return Offer(keenest, sum(offer.cost for offer in offers)), node


def _summed_up(refusals: Sequence[Refusal]) -> Refusal:
    """Every device's reason, with the code of the device that came nearest to taking the node."""
    text = "; ".join(dict.fromkeys(refusal.reason for refusal in refusals))
    return Refusal(text, max((refusal.code for refusal in refusals), key=list(ReasonCode).index))


def _colocation_groups(graph: GraphDef) -> dict[str, list[tuple[Node, GraphDef]]]:
    """The members of each group, with the graph or subgraph that holds each."""
    names = {node.colocation for node in graph.walk()} - {""}
    groups = defaultdict(list)
    pending = [graph] if names else []
    for holder in pending:
        for node in holder.nodes.values():
            if (group := node.colocation or node.name) in names and node.op != "Argument":
                groups[group].append((node, holder))
            if node.attrs:
                pending += node.subgraphs().values()
    return dict(groups)


def _fail(node: Node, why: str) -> NoReturn:
    error = errors.InvalidArgumentError(
        f"cannot assign a device to {node.name!r}: {why}. "
        "To let it run elsewhere, use ConfigProto(allow_soft_placement=True)"
    )
    error.node_def = node
    raise error


def _makers(node: Node, graph: GraphDef, chosen: Mapping[str, str]) -> set[str]:
    """The devices that make a node's inputs, constants aside."""
    return {chosen[edge.node] for edge in node.inputs if graph.constant(edge) is None}
