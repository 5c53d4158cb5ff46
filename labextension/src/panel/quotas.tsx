import React from 'react';

import { Meter, percent } from '../components/meters';
import { checkOf } from '../feed';
import { amount, formatAmount } from '../sizes';
import { useSite, useTopic } from '../view';
import { IQuota } from '../views';
import { slotLabel } from '../words';

function Quota({ level, name, limit, used }: IQuota): JSX.Element | null {
  const { trans } = useSite();
  const titles: Record<string, string> = {
    group: trans.__('Quota of the group %1', name),
    domain: trans.__('Quota of the domain %1', name)
  };
  const title = titles[level] ?? trans.__('Your quota');
  const limited = Object.keys(limit).filter(slot => Number.isFinite(amount(limit, slot)));
  if (!limited.length) {
    return null;
  }
  return (
    <div className="jp-Slots-quota" role="group" aria-label={title}>
      <h3>{title}</h3>
      {limited.map(slot => {
        const [taken, most] = [amount(used, slot), amount(limit, slot)];
        const figures = [taken, Math.max(most - taken, 0)].map(n => formatAmount(slot, n));
        return (
          <Meter
            key={slot}
            label={slotLabel(slot, trans)}
            text={trans.__('%1 used, %2 left', ...figures)}
            value={percent(taken, most)}
            warn={taken >= most}
          />
        );
      })}
    </div>
  );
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
