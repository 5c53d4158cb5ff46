import { HTMLSelect } from '@jupyterlab/ui-components';
import React, { useState } from 'react';

import { Note, usePage } from '../components/controls';
import { percent } from '../components/meters';
import { ME, usageOf } from '../feed';
import { formatNumber } from '../sizes';
import { useSite, useTopic } from '../view';
import { IUsageRow } from '../views';

type Split = 'day' | 'week' | 'group' | 'user';

const DAYS: Record<Split, number> = { day: 7, week: 56, group: 30, user: 30 };

function question(split: Split, user: string | undefined): object {
  const since = new Date();
  since.setDate(since.getDate() + 1 - DAYS[split]);
  since.setHours(0, 0, 0, 0);
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const overTime = split === 'day' || split === 'week';
  return { since, zone, ...(overTime ? { period: split, user } : { by: split }) };
}

/** A figure gets a decimal place for each of these that it is under. */
const DIGITS = [10, 1, 0.1];

interface IBar {
  label: string;
  granted: number;
  used: number;
}

function Chart({ bars, unit }: { bars: IBar[]; unit: string }): JSX.Element {
  const { trans } = useSite();
  const [shown, pager] = usePage(bars, 10, trans.__('Pages of usage'));
  const most = Math.max(...bars.map(({ granted, used }) => Math.max(granted, used)));
  const format = (hours: number) => formatNumber(hours, DIGITS.filter(n => hours < n).length);
  return (
    <>
      <table className="jp-Slots-chart">
        <caption className="jp-Slots-detail">{trans.__('%1: used of granted', unit)}</caption>
        <tbody>
          {shown.map(({ label, granted, used }) => (
            <tr key={label}>
              <th scope="row" className="jp-Slots-name" title={label}>
                {label}
              </th>
              <td className="jp-Slots-bar">
                <div style={{ width: `${percent(granted, most)}%` }} />
                <div style={{ width: `${percent(used, most)}%` }} />
              </td>
              <td className="jp-Slots-figure">
                {trans.__('%1 of %2', format(used), format(granted))}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {pager}
    </>
  );
}

/** Slot-hours granted, against those really used. */
export function UsageHistory(): JSX.Element {
  const { trans } = useSite();
  const me = useTopic(ME).data;
  const [slot, setSlot] = useState('cpu');
  const [split, setSplit] = useState<Split>('day');
  const { data, error } = useTopic(usageOf(question(split, me?.user)));

  const units = [
    { value: 'cpu', label: trans.__('CPU-hours') },
    { value: 'mem', label: trans.__('GiB-hours') },
    { value: 'cuda.shares', label: trans.__('GPU-hours') }
  ];
  const splits = [
    { value: 'day', label: trans.__('7 days') },
    { value: 'week', label: trans.__('8 weeks') },
    { value: 'group', label: trans.__('30 days, by group') },
    ...(me?.role === 'user' ? [] : [{ value: 'user', label: trans.__('30 days, by user') }])
  ];
  const overTime = split === 'day' || split === 'week';
  const labelOf = ({ start, name }: IUsageRow) =>
    overTime
      ? new Date(start).toLocaleDateString(undefined, { month: 'short', day: 'numeric' })
      : name || trans.__('No group');
  const bars = (data ?? [])
    .map(row => ({
      label: labelOf(row),
      granted: row.granted[slot] ?? 0,
      used: row.used[slot] ?? 0
    }))
    .filter(({ granted }) => granted);
  if (!overTime) {
    bars.sort((a, b) => b.granted - a.granted);
  }
  const waiting = error?.message ?? trans.__('Loading…');

  return (
    <>
      <div className="jp-Slots-row jp-Slots-select">
        <HTMLSelect
          aria-label={trans.__('Measure')}
          options={units}
          value={slot}
          onChange={event => setSlot(event.target.value)}
        />
        <HTMLSelect
          aria-label={trans.__('Period')}
          options={splits}
          value={split}
          onChange={event => setSplit(event.target.value as Split)}
        />
      </div>
      {bars.length ? (
        <Chart bars={bars} unit={units.find(({ value }) => value === slot)!.label} />
      ) : (
        <Note>{data ? trans.__('None was granted in this period.') : waiting}</Note>
      )}
    </>
  );
}
