import { NotebookPanel } from '@jupyterlab/notebook';
import React, { useId, useState } from 'react';

import { Action, Note, Problem } from '../components/controls';
import { checkOf, ME } from '../feed';
import { applyChoice, withPreset } from '../notebook/actions';
import { INotebookState } from '../notebook/state';
import { CommandIDs } from '../site';
import { formatSize, realSize, typedSlots } from '../sizes';
import { useSite, useTopic } from '../view';
import { Choice } from '../views';
import { CustomSize, Option, Select, useSettled } from './fields';
import { Mounts } from './mounts';
import { Preload } from './preload';
import { Quotas } from './quotas';
import { Suggestion } from './suggestion';

/** Equal for equal choices. */
function keyOf({ preset, slots, environment, group, scaling_group, mounts }: Choice): string {
  return JSON.stringify([preset, slots, environment, group, scaling_group, mounts]);
}

interface IPickerProps extends INotebookState {
  /** Without a notebook, the choice is for a new one. */
  panel: NotebookPanel | null;
}

export function Picker({ panel, link, session, asleep }: IPickerProps): JSX.Element {
  const site = useSite();
  const { trans } = site;
  const group = useId();
  const me = useTopic(ME).data;
  const { slots, ...rest }: Choice = link?.choice ?? { preset: me?.default_preset };
  const initial = { ...rest, slots: slots && typedSlots(slots) };
  const [edited, edit] = useState<Choice>();
  // What was being edited is forgotten when the real choice changes. The controls keep the focus.
  const real = link && keyOf(link.choice);
  const [lastReal, noteReal] = useState(real);
  if (real !== lastReal) {
    noteReal(real);
    edit(undefined);
  }
  const draft = { ...(edited ?? initial), preload: initial.preload };

  // Two questions, so that a misspelt custom size does not take the presets away.
  const anywhere = useTopic(checkOf()).data;
  const here = useTopic(checkOf(withPreset(draft, ''), session?.id));
  const asked = checkOf(draft, session?.id);
  const settled = useSettled(asked);
  const custom = useTopic(draft.slots ? settled : checkOf());
  const check = here.data ?? anywhere;
  if (!me || !check) {
    return <Note>{here.error?.message ?? trans.__('Loading…')}</Note>;
  }

  const { presets } = check;
  const sized = session ?? asleep;
  const name = draft.preset ?? (draft.slots ? undefined : (sized?.preset ?? me.default_preset));
  const preset = presets.find(preset => preset.name === name);
  const unknown = name !== undefined && !preset;
  const chosen = draft.slots ? custom.data?.custom : preset;
  const invalid = [here, custom].find(({ error }) => error && error.error !== 'unavailable')?.error;
  const resized =
    sized && chosen && formatSize(sized.slots, trans) !== formatSize(chosen.slots, trans);
  const changed = !link || resized || keyOf(draft) !== keyOf(initial);
  const usable = chosen && chosen.verdict !== 'never' && !invalid && !unknown;
  const customize = () => {
    const slots = typedSlots(preset?.slots ?? sized?.slots ?? { cpu: '1', mem: `${2 ** 30}` });
    edit({ ...draft, preset: undefined, slots: { gpu: '0', ...slots } });
  };

  return (
    <div className="jp-Slots-picker">
      {unknown && (
        <Problem>
          {trans.__(
            'This notebook asks for "%1", which is not a preset here. Choose another.',
            name
          )}
        </Problem>
      )}
      {panel && (
        <Suggestion
          path={panel.context.path}
          selected={draft.slots ? chosen && formatSize(chosen.slots, trans) : name}
          select={size => edit({ ...draft, ...size })}
        />
      )}
      {panel && link && session && me.preload && (
        <Preload panel={panel} chosen={link.choice.preload} session={session} />
      )}
      <div className="jp-Slots-options" role="radiogroup" aria-label={trans.__('Size')}>
        {presets.map(option => (
          <Option
            key={option.name}
            group={group}
            name={option.name}
            detail={formatSize(realSize(option), trans)}
            verdict={option}
            current={!slots && option.name === session?.preset}
            checked={!draft.slots && option === preset}
            select={() => edit(withPreset(draft, option.name))}
          />
        ))}
        <Option
          group={group}
          name={trans.__('Custom')}
          verdict={draft.slots && !invalid ? chosen : undefined}
          current={!!session && !!slots && !changed}
          checked={!!draft.slots}
          select={customize}
        />
      </div>
      {draft.slots && <CustomSize slots={draft.slots} edit={slots => edit({ ...draft, slots })} />}
      <Select
        label={trans.__('Environment')}
        options={check.environments.map(({ name }) => name)}
        usual={check.default_environment}
        optional={!check.default_environment}
        value={draft.environment}
        select={environment => edit({ ...draft, environment })}
      />
      <Select
        label={trans.__('Group')}
        options={check.groups}
        usual={anywhere?.group}
        value={draft.group}
        select={group => edit({ ...draft, group })}
      />
      <Select
        label={trans.__('Scaling group')}
        options={check.scaling_groups.map(({ name }) => name)}
        value={draft.scaling_group}
        select={scaling_group => edit({ ...draft, scaling_group })}
      />
      <Mounts
        offered={check.mounts}
        value={draft.mounts}
        select={mounts => edit({ ...draft, mounts })}
      />
      {link && !me.personal && (
        <div className="jp-Slots-actions">
          <Action
            title={trans.__('Remove what you have installed with pip in this environment')}
            run={() => site.app.commands.execute(CommandIDs.resetPackages)}
          >
            {trans.__('Reset installed packages…')}
          </Action>
        </div>
      )}
      {invalid && <Problem>{invalid.message}</Problem>}
      <Quotas group={draft.group} />
      <div className="jp-Slots-actions">
        {panel && (
          <Action
            primary
            disabled={!usable || !changed || (!!draft.slots && asked !== settled)}
            run={() => applyChoice(site, panel, draft)}
          >
            {trans.__('Apply')}
          </Action>
        )}
        <Action
          primary={!panel}
          disabled={!usable}
          run={() => site.app.commands.execute(CommandIDs.newNotebook, { choice: draft })}
        >
          {trans.__('New notebook')}
        </Action>
      </div>
    </div>
  );
}
