// Where each node goes, in pixels, its size, how much room it has to widen for a long name, and how links bend.
//
// `bend(from, to, more, circuit)` is how far a link's control point lies to the right of its straight line. It keeps the
// link clear of other switches. Parallel links ask for `more`.

const OUTLINE_POINTS = 3600;
const NAME_ROOM = 29;
const MOST_ROWS = 3;

/** Switches in a ring if all are ToRs, and otherwise in tiers with the hosts underneath. */
export function layout(fabric, width, height) {
  const tiers = [];
  for (const node of fabric.switches) (tiers[node.tier] ??= []).push(node.name);
  const racks = Map.groupBy(fabric.hosts, (host) => host.switch);
  return (tiers.length > 1 ? inTiers : inRing)(tiers, racks, width, height);
}

/** Points at equal distances along an ellipse, each with its outward direction, and that distance. */
function alongEllipse(count, radiusX, radiusY) {
  const outline = [];
  let length = 0;
  for (let i = 0; i < OUTLINE_POINTS; i++) {
    const angle = (2 * Math.PI * (i + 0.5)) / OUTLINE_POINTS;
    const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
    outline.push({ x: radiusX * sin, y: -radiusY * cos, outwards: Math.atan2(-radiusX * cos, radiusY * sin), length });
    length += (2 * Math.PI * Math.hypot(radiusX * cos, radiusY * sin)) / OUTLINE_POINTS;
  }
  const room = length / count;
  const points = Array.from({ length: count }, (_, i) => outline.findLast((point) => point.length <= ((i + count - 0.5) % count) * room));
  return { points, room };
}

function inRing([switches], racks, width, height) {
  const places = new Map();
  const few = switches.length <= 12;
  const hostSize = few ? Math.min(28, Math.max(22, Math.min(width, height) / 14)) : 7;
  const reach = few ? 1.9 * hostSize : 24;
  const [spanX, spanY] = [width, height].map((side) => Math.max(side / 2 - reach - hostSize / 2 - 3, 30));
  const [radiusX, radiusY] = [Math.min(spanX, 2.4 * spanY), Math.min(spanY, 1.6 * spanX)];
  const { points, room } = alongEllipse(switches.length, radiusX, radiusY);
  // Few switches leave the ellipse's ends empty, so they are spread until they reach the edges.
  const stretch = (axis, span) => Math.min(1.4, span / Math.max(...points.map((point) => Math.abs(point[axis])), 1));
  const [stretchX, stretchY] = [stretch("x", radiusX), stretch("y", radiusY)];
  switches.forEach((name, i) => {
    const [x, y] = [width / 2 + stretchX * points[i].x, height / 2 + stretchY * points[i].y];
    places.set(name, { x, y, size: Math.min(few ? 1.4 * hostSize : 24, room * 0.62), room: Math.min(room, 2.2 * reach + 60) });
    const hosts = racks.get(name) ?? [];
    const step = Math.min(0.75, Math.min(2.4, (0.8 * room) / reach) / hosts.length);
    hosts.forEach((host, j) => {
      const turn = points[i].outwards + (j - (hosts.length - 1) / 2) * step;
      const size = Math.min(hostSize, step * reach * 0.8);
      places.set(host.name, { x: x + reach * Math.cos(turn), y: y + reach * Math.sin(turn), size });
    });
  });
  const bend = (from, to, more) => {
    const [dx, dy] = [to.x - from.x, to.y - from.y];
    const centre = (dx * (height / 2 - from.y) - dy * (width / 2 - from.x)) / Math.hypot(dx, dy);
    return (centre < 0 ? -1 : 1) * (more + (few ? 0 : Math.min(Math.abs(centre) * 0.6, 30 + 0.25 * Math.hypot(dx, dy))));
  };
  return { places, bend };
}

function inTiers(tiers, racks, width, height) {
  const places = new Map();
  const hostsY = height - 18;
  const torsY = hostsY - Math.min(70, height / 6);
  const pitch = (torsY - 28) / (tiers.length - 1);
  tiers.forEach((names, tier) => {
    const column = (width - NAME_ROOM) / names.length;
    // A tier that is too long for its switches' names is staggered over several rows.
    const rows = Math.min(Math.ceil(NAME_ROOM / column), MOST_ROWS);
    const [room, towardsMiddle] = [column * rows, tier ? 1 : -1];
    const size = Math.min(rows > 1 ? 26 : 42, room * 0.88);
    names.forEach((name, i) => {
      const x = NAME_ROOM / 2 + column * (i + 0.5);
      places.set(name, { x, y: torsY - pitch * tier + towardsMiddle * (i % rows) * (size + 2), size, room });
      const hosts = racks.get(name) ?? [];
      const step = Math.min(44, (column * 0.9) / hosts.length);
      hosts.forEach((host, j) => {
        places.set(host.name, { x: x + (j - (hosts.length - 1) / 2) * step, y: hostsY, size: Math.min(28, step * 0.8) });
      });
    });
  });
  // Circuits join ToRs of one tier, so each arches over it.
  const bend = (from, to, more, circuit) => (circuit ? Math.sign(from.x - to.x) * (Math.abs(to.x - from.x) * 0.2 + 30 + more) : more);
  return { places, bend };
}
