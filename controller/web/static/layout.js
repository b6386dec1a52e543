// Where each node goes, in pixels, its size, and how much room it has to widen for a long name.

/** Switches in a ring if all are ToRs, and otherwise in tiers with the hosts underneath. */
export function layout(fabric, width, height) {
  const tiers = [];
  for (const node of fabric.switches) (tiers[node.tier] ??= []).push(node.name);
  const racks = Map.groupBy(fabric.hosts, (host) => host.switch);
  return (tiers.length > 1 ? inTiers : inRing)(tiers, racks, width, height);
}

function inRing([switches], racks, width, height) {
  const places = new Map();
  const few = switches.length <= 12;
  const reach = few ? 78 : 40;
  const radiusY = Math.max(height / 2 - (switches.length <= 4 ? 0 : reach + 14), 60);
  const radiusX = Math.max(Math.min(width / 2 - reach - 20, radiusY * (few ? 1.7 : 2.2)), 60);
  const room = (2 * Math.PI * Math.min(radiusX, radiusY)) / switches.length;
  switches.forEach((name, i) => {
    const angle = (2 * Math.PI * (i - 0.5)) / switches.length - Math.PI / 2;
    const x = width / 2 + radiusX * Math.cos(angle);
    const y = height / 2 + radiusY * Math.sin(angle);
    places.set(name, { x, y, size: Math.min(few ? 46 : 32, room * 0.85), room });
    const hosts = racks.get(name) ?? [];
    const outwards = switches.length <= 4 ? Math.atan2(0, Math.cos(angle)) : angle;
    const step = Math.min(0.75, (few ? 2.4 : room / reach) / hosts.length);
    hosts.forEach((host, j) => {
      const turn = outwards + (j - (hosts.length - 1) / 2) * step;
      const size = Math.min(few ? 28 : 9, step * reach * 0.8);
      places.set(host.name, { x: x + reach * Math.cos(turn), y: y + reach * Math.sin(turn), size });
    });
  });
  return { places, tiered: false };
}

function inTiers(tiers, racks, width, height) {
  const places = new Map();
  const hostsY = height - 18;
  const torsY = hostsY - Math.min(70, height / 6);
  tiers.forEach((names, tier) => {
    const room = width / names.length;
    const y = torsY - ((torsY - 28) * tier) / (tiers.length - 1);
    names.forEach((name, i) => {
      const x = room * (i + 0.5);
      places.set(name, { x, y, size: Math.min(42, room * 0.88), room });
      const hosts = racks.get(name) ?? [];
      const step = Math.min(44, (room * 0.9) / hosts.length);
      hosts.forEach((host, j) => {
        const size = Math.min(28, step * 0.8);
        places.set(host.name, { x: x + (j - (hosts.length - 1) / 2) * step, y: hostsY, size });
      });
    });
  });
  return { places, tiered: true };
}
