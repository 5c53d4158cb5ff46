import React from 'react';

import { amount, gpus } from '../sizes';
import { useSite } from '../view';
import { ISession } from '../views';

/** JupyterLab's themes have this many colours for people. */
const COLOR_COUNT = 7;
export const OTHERS = 'var(--jp-layout-color4)';

export type Colors = (owner: string) => string;

/** Those who hold most, GPUs first. In name order, so that their colours seldom change. */
export function largestOwners(placed: ISession[]): string[] {
  const held = new Map<string, [number, number]>();
  for (const { user, slots } of placed) {
    const [gpu, cpu] = held.get(user) ?? [0, 0];
    held.set(user, [gpu + gpus(slots), cpu + amount(slots, 'cpu')]);
  }
  const ranked = [...held].sort(([, a], [, b]) => b[0] - a[0] || b[1] - a[1]);
  return ranked
    .slice(0, COLOR_COUNT)
    .map(([user]) => user)
    .sort();
}

export function colorsOf(owners: string[]): Colors {
  // Neighbours in the theme's order are hard to tell apart.
  const order = [5, 1, 3, 7, 2, 4, 6];
  const colors = new Map(
    owners.map((user, i) => [user, `var(--jp-collaborator-color${order[i]})`])
  );
  return owner => colors.get(owner) ?? OTHERS;
}

export function Owner({ name, color }: { name: string; color: string }): JSX.Element {
  return (
    <span className="jp-Slots-owner">
      <i style={{ background: color }} />
      {name}
    </span>
  );
}

export function Legend({ owners, colors }: { owners: string[]; colors: Colors }): JSX.Element {
  const { trans } = useSite();
  return (
    <div className="jp-Slots-legend">
      {owners.map(owner => (
        <Owner key={owner} name={owner} color={colors(owner)} />
      ))}
      {owners.length === COLOR_COUNT && <Owner name={trans.__('others')} color={OTHERS} />}
      <Owner name={trans.__('free')} color="var(--jp-layout-color2)" />
      <span className="jp-Slots-owner jp-mod-used">
        <i />
        {trans.__('really used')}
      </span>
    </div>
  );
}
