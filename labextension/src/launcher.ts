import { ILauncher } from '@jupyterlab/launcher';
import { DisposableSet } from '@lumino/disposable';

import { checkOf } from './feed';
import { CommandIDs, Site } from './site';

/** Keep a card in the launcher for each preset that the user may use. */
export function addPresetCards(site: Site, launcher: ILauncher): void {
  const category = site.trans.__('Notebook by size');
  const add = (preset: string, rank: number) =>
    launcher.add({
      command: CommandIDs.newNotebook,
      args: { preset, isLauncher: true },
      category,
      categoryRank: 1,
      rank
    });
  let cards = new DisposableSet();
  let shown = '[]';

  const refresh = () => {
    const presets = (site.settings.launcherCards && site.feed.get(checkOf()).data?.presets) || [];
    const usable = presets.filter(({ verdict }) => verdict !== 'never');
    const names = usable.map(({ name }) => name);
    if (JSON.stringify(names) === shown) {
      // The launcher draws again only when a card comes or goes. Ours stay, and keep the focus.
      add('', 0).dispose();
      return;
    }
    shown = JSON.stringify(names);
    cards.dispose();
    cards = DisposableSet.from(names.map(add));
  };
  site.feed.changed.connect((_, topic) => topic === checkOf() && refresh());
  site.settingsChanged.connect(refresh);
}
