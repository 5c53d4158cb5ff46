import React from 'react';

import { percent } from '../components/meters';
import { amount, formatAmount, formatNumber, gpus, sum } from '../sizes';
import { useSite } from '../view';
import { IAgent, IKernel } from '../views';
import { slotLabel } from '../words';
import { Colors, OTHERS } from './owners';

export interface IPlaced extends IKernel {
  user: string;
}

/** How much of one core, GPU or memory an owner holds. */
type Share = [owner: string, part: number];

interface IBlockProps {
  name: string;
  shares: Share[];
  whole: number;
  colors: Colors;
  down?: boolean;
}

/** One element, however many share it: a machine can have hundreds of cores. */
function Block({ name, shares, whole, colors, down }: IBlockProps): JSX.Element {
  const owners = new Map<string, number>();
  shares.forEach(([owner, part]) => owners.set(owner, (owners.get(owner) ?? 0) + part));
  const scale = Math.max(whole, sum([...owners.values()])); // CPUs may be overcommitted.
  let edge = 0;
  const minor = (owner: string) => Number(colors(owner) === OTHERS);
  const inOrder = [...owners].sort(([a], [b]) => minor(a) - minor(b) || a.localeCompare(b));
  const bands = inOrder.map(([owner, part]) => {
    const from = edge;
    edge += percent(part, scale);
    return `${colors(owner)} ${from}% ${edge}%`;
  });
  const largest = [...owners].sort(([, a], [, b]) => b - a).slice(0, 10);
  const held = largest.map(([owner, part]) => `${owner} ${Math.round((100 * part) / whole)}%`);
  const backgroundImage = `linear-gradient(to right, ${[...bands, 'transparent 0 100%'].join()})`;
  return (
    <div
      className="jp-Slots-block"
      title={[name, ...held].join('\n')}
      data-down={down}
      style={bands.length ? { backgroundImage } : undefined}
    />
  );
}

interface IResourceProps {
  slot: string;
  capacity: number;
  granted: number;
  used: number;
  children: React.ReactNode;
}

/** Blocks for what is granted, above a line for what is really used. */
function Resource({ slot, capacity, granted, used, children }: IResourceProps): JSX.Element {
  const { trans } = useSite();
  const figures = [granted, capacity].map(figure => formatAmount(slot, figure));
  const real = slot === 'mem' ? formatAmount(slot, used) : formatNumber(used, 1);
  return (
    <div className="jp-Slots-resource" data-slot={slot}>
      <div className="jp-Slots-row">
        <span>{slotLabel(slot, trans)}</span>
        <span className="jp-Slots-figure">
          {trans.__('%1 of %2 granted · %3 used', ...figures, real)}
        </span>
      </div>
      <div className="jp-Slots-blocks">{children}</div>
      <div className="jp-Slots-used">
        <div style={{ width: `${percent(used, capacity)}%` }} />
      </div>
    </div>
  );
}

/** An agent that stands for a Kubernetes cluster has GPUs, but no devices. */
function gpuCount({ devices, capacity }: IAgent): number {
  return devices.length || amount(capacity, 'cuda.shares') || gpus(capacity);
}

interface IResourcesProps {
  agents: IAgent[];
  kernels: IPlaced[];
  colors: Colors;
  machine?: IAgent;
}

/** CPU, memory and GPUs: core by core for one machine, or as three bars for the cluster. */
export function Resources({ agents, kernels, colors, machine }: IResourcesProps) {
  const { trans } = useSite();
  const granted = (kernel: IPlaced, slot: string) =>
    slot === 'cuda.shares' ? gpus(kernel.slots) : amount(kernel.slots, slot);
  const resource = (slot: string, capacity: number, used: number[], blocks?: React.ReactNode) => {
    const shares = kernels.map((kernel): Share => [kernel.user, granted(kernel, slot)]);
    const total = sum(shares.map(([, part]) => part));
    const name = slotLabel(slot, trans);
    return (
      capacity > 0 && (
        <Resource slot={slot} capacity={capacity} granted={total} used={sum(used)}>
          {blocks ?? (
            <Block
              name={name}
              shares={shares.filter(([, part]) => part)}
              whole={capacity}
              colors={colors}
            />
          )}
        </Resource>
      )
    );
  };
  const capacity = (slot: string) => sum(agents.map(agent => amount(agent.capacity, slot)));
  const usage = (name: 'cpu' | 'mem') => kernels.map(kernel => kernel.usage?.[name] ?? 0);
  const gpuUse = agents.flatMap(agent => Object.values(agent.device_usage).map(u => u.gpu ?? 0));
  const cores = machine?.cores.map(core => (
    <Block
      key={core}
      name={trans.__('Core %1', core)}
      shares={kernels
        .filter(kernel => kernel.cores.includes(core))
        .map(kernel => [kernel.user, granted(kernel, 'cpu') / kernel.cores.length])}
      whole={capacity('cpu') / machine.cores.length}
      colors={colors}
      down={machine.down_cores.includes(core)}
    />
  ));
  const devices = machine?.devices.map(({ id, model, outside, fault }) => {
    const shares = kernels.map((kernel): Share => [kernel.user, Number(kernel.devices[id] ?? 0)]);
    shares.push([trans.__('outside processes'), Number(outside)]);
    return (
      <Block
        key={id}
        name={[model, id, fault].filter(Boolean).join('\n')}
        shares={shares.filter(([, part]) => part)}
        whole={1}
        colors={colors}
        down={!!fault || machine.down_devices.includes(id)}
      />
    );
  });
  return (
    <>
      {resource('cpu', capacity('cpu'), usage('cpu'), cores?.length ? cores : undefined)}
      {resource('mem', capacity('mem'), usage('mem'))}
      {resource(
        'cuda.shares',
        sum(agents.map(gpuCount)),
        gpuUse,
        devices?.length ? devices : undefined
      )}
    </>
  );
}
