import React from 'react';

import { Meter, percent } from '../components/meters';
import { checkOf } from '../feed';
import { amount, formatAmount } from '../sizes';
import { useSite, useTopic } from '../view';
import { IQuota } from '../views';
import { slotLabel } from '../words';

function Quota(quota: IQuota): JSX.Element | null {
  const { trans } = useSite();
  const { level, name, limit, used, remaining, sessions, max_sessions } = quota;
  const titles: Record<string, string> = {
    group: trans.__('Quota of the group %1', name),
    domain: trans.__('Quota of the domain %1', name)
  };
  const title = titles[level] ?? trans.__('Your quota');
  const bars = Object.keys(limit)
    .filter(slot => amount(limit, slot) > 0 && Number.isFinite(amount(limit, slot)))
    .map(slot => ({ slot, taken: amount(used, slot), left: amount(remaining, slot) }));
  if (max_sessions !== undefined) {
    bars.push({ slot: 'sessions', taken: sessions, left: Math.max(max_sessions - sessions, 0) });
  }
  return bars.length ? (
    <div className="jp-Slots-quota" role="group" aria-label={title}>
      <h3>{title}</h3>
      {bars.map(({ slot, taken, left }) => (
        <Meter
          key={slot}
          label={slotLabel(slot, trans)}
          text={trans.__('%1 used, %2 left', formatAmount(slot, taken), formatAmount(slot, left))}
          value={percent(taken, taken + left)}
          warn={!left}
        />
      ))}
    </div>
  ) : null;
}

export function Quotas({ group }: { group?: string }): JSX.Element {
  const quotas = useTopic(checkOf({ group })).data?.quotas ?? [];
  return (
    <>
      {quotas.map(quota => (
        <Quota key={quota.level} {...quota} />
      ))}
    </>
  );
}
