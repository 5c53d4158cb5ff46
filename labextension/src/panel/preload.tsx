import { ICodeCellModel } from '@jupyterlab/cells';
import { NotebookPanel } from '@jupyterlab/notebook';
import React from 'react';

import { Action } from '../components/controls';
import { applyPreload } from '../notebook/actions';
import { leadingImports } from '../notebook/imports';
import { formatBytes, formatNumber, sum } from '../sizes';
import { useSite } from '../view';
import { IImport, ISession } from '../views';

/** Imports that take less than this are not worth an offer. */
const LEAST_SECONDS = 0.2;
const MOST_MODULES = 64;

interface IProps {
  panel: NotebookPanel;
  /** The list of the notebook or its kernelspec. Without one, its environment's applies. */
  chosen?: string[];
  session: ISession;
}

/** Offers to import a notebook's leading imports ahead, with what they took in this kernel. */
export function Preload({ panel, chosen, session }: IProps): JSX.Element | null {
  const site = useSite();
  const { trans } = site;
  const imports = session.kernels[0]?.imports ?? [];
  const tried = imports.filter(({ preloaded, problem }) => preloaded || problem);
  const listed = chosen ?? tried.map(({ name }) => name);
  const leading = leadingImports(panel.context.model);
  const isWithin = (name: string, modules: string[]) =>
    modules.some(module => `${module}.`.startsWith(`${name}.`));
  const fresh = imports.filter(
    ({ name, problem }) => !problem && isWithin(name, leading) && !isWithin(name, listed)
  );
  // Importing `a.b` imports `a` too.
  const names = fresh.map(({ name }) => name);
  const offered = names.filter(name => !names.some(other => other.startsWith(`${name}.`)));
  const figures = (some: IImport[]) =>
    trans.__(
      'Saves %1\u00a0s at each restart, and keeps up to %2 more in memory.',
      formatNumber(sum(some.map(({ seconds }) => seconds)), 1),
      formatBytes(sum(some.map(({ memory }) => memory)))
    );
  const row = (title: string, detail: string, action?: JSX.Element) => (
    <div className="jp-Slots-suggestion jp-Slots-preload">
      <div>
        <div>{title}</div>
        <div className="jp-Slots-detail">{detail}</div>
      </div>
      {action}
    </div>
  );

  if (sum(fresh.map(({ seconds }) => seconds)) >= LEAST_SECONDS) {
    const all = [...listed, ...offered].slice(0, MOST_MODULES);
    return row(
      trans.__('Import ahead: %1', offered.join(', ')),
      figures(fresh),
      <Action run={() => applyPreload(site, panel, all)}>{trans.__('Preload')}</Action>
    );
  }
  if (listed.length) {
    const loaded = tried.filter(({ name, preloaded }) => preloaded && listed.includes(name));
    const isDue = listed.some(name => !tried.some(other => other.name === name));
    const shown = isDue ? listed : loaded.map(({ name }) => name);
    return row(
      shown.length ? trans.__('Preload: %1', shown.join(', ')) : trans.__('Nothing is preloaded'),
      isDue
        ? trans.__('The next restart imports them, and later ones start with them.')
        : loaded.length
          ? figures(loaded)
          : trans.__('Each of these was left out: %1', listed.join(', ')),
      <Action label={trans.__('Turn preloading off')} run={() => applyPreload(site, panel, [])}>
        {trans.__('Turn off')}
      </Action>
    );
  }
  const hasRun = [...panel.context.model.cells].some(
    cell => (cell as ICodeCellModel).executionCount
  );
  return leading.length && !hasRun && session.status === 'RUNNING'
    ? row('', trans.__('Once the imports at the top have run, you can have slow ones preloaded.'))
    : null;
}
