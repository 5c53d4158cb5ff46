import { Dialog, showDialog } from '@jupyterlab/apputils';
import { NotebookPanel } from '@jupyterlab/notebook';
import { KernelSpec } from '@jupyterlab/services';

import { paragraphs } from '../components/prose';
import { KERNELS, ME } from '../feed';
import { Site } from '../site';
import { amount, roomierPreset, typedBytes, typedSlots } from '../sizes';
import { discardSnapshot, sleepSession } from '../sleep/actions';
import { canSleep, isWaking } from '../sleep/snapshots';
import { Choice, IPreset, ISession, Size, Slots } from '../views';
import { nameOf } from '../words';
import { INotebookState, stateOf } from './state';

const METADATA_KEY = 'slots';

type IRunning = Required<Omit<INotebookState, 'asleep'>>;

/** The kernelspecs that are scheduled, with the user's favourite first. */
export function scheduledSpecs(site: Site): KernelSpec.ISpecModel[] {
  const specs = Object.values(site.app.serviceManager.kernelspecs.specs?.kernelspecs ?? {});
  const favourite = ({ name }: KernelSpec.ISpecModel) => Number(name === site.settings.kernelName);
  return specs
    .filter((spec): spec is KernelSpec.ISpecModel => {
      const provisioner = spec?.metadata?.kernel_provisioner as { provisioner_name?: string };
      return provisioner?.provisioner_name === 'slots';
    })
    .sort((a, b) => favourite(b) - favourite(a));
}

function scheduledSpec(site: Site, language?: string): KernelSpec.ISpecModel {
  const speaks = (spec: KernelSpec.ISpecModel) =>
    !language || spec.language.toLowerCase() === language.toLowerCase();
  const spec = scheduledSpecs(site).find(speaks);
  if (!spec) {
    throw new Error(
      site.trans.__(
        'No scheduled kernel is installed for %1. Make one with "jupyter slots kernelspec".',
        language || 'Python'
      )
    );
  }
  return spec;
}

/** The choice is in the file before it opens, because that is where a new kernel looks for it. */
export async function newNotebook(site: Site, cwd: string, choice: Choice): Promise<unknown> {
  const { name, display_name, language } = scheduledSpec(site);
  const { contents } = site.app.serviceManager;
  const { path } = await contents.newUntitled({ path: cwd, type: 'notebook' });
  const metadata = { kernelspec: { name, display_name, language }, [METADATA_KEY]: choice };
  const content = { cells: [], metadata, nbformat: 4, nbformat_minor: 5 };
  await contents.save(path, { type: 'notebook', format: 'json', content });
  const args = { path, factory: 'Notebook', kernel: { name } };
  return site.app.commands.execute('docmanager:open', args);
}

/** The size of `choice`, for a resize or a move. */
function sizeOf(site: Site, { preset, slots }: Choice): Size {
  // What a choice leaves out is the default preset's, whereas a resize would leave it as it is.
  const whole = ['cpu', 'mem', 'gpu'].every(name => slots?.[name]);
  return { preset: preset ?? (whole ? undefined : site.feed.get(ME).data?.default_preset), slots };
}

function changesMounts(from: Choice, to: Choice): boolean {
  return JSON.stringify(from.mounts) !== JSON.stringify(to.mounts);
}

function changesGroups(from: Choice, to: Choice): boolean {
  return from.group !== to.group || from.scaling_group !== to.scaling_group;
}

/** Resize a running kernel in place. Returns why not, if that cannot be done. */
async function resize(site: Site, id: string, from: Choice, to: Choice): Promise<string | null> {
  if (from.environment !== to.environment || changesGroups(from, to)) {
    return site.trans.__('A running kernel keeps its environment and groups.');
  }
  if (changesMounts(from, to)) {
    return site.trans.__('A running kernel keeps its folders.');
  }
  return site.api.resize(id, sizeOf(site, to)).then(
    () => null,
    (error: Error) => error.message
  );
}

/** Ask how to make a change that cannot be made in place. */
async function askHow(
  site: Site,
  name: string,
  obstacle: string,
  movable: boolean
): Promise<'move' | 'restart' | null> {
  const { trans } = site;
  if (!movable) {
    const question = trans.__(
      '%1 Restart the kernel of %2 to make this change? All variables will be lost.',
      obstacle,
      name
    );
    const agreed = await site.confirm(trans.__('Restart Kernel?'), question, trans.__('Restart'));
    return agreed ? 'restart' : null;
  }
  const offer = trans.__(
    'Move saves the variables of %1, and loads them at the new size as soon as there is room. Restart loses them.',
    name
  );
  const { button } = await showDialog({
    title: trans.__('Move Kernel?'),
    body: paragraphs(obstacle, offer),
    buttons: [
      Dialog.cancelButton(),
      Dialog.warnButton({ label: trans.__('Restart'), actions: ['restart'] }),
      Dialog.okButton({ label: trans.__('Move') })
    ]
  });
  return button.actions.includes('restart') ? 'restart' : button.accept ? 'move' : null;
}

/** Take a running kernel's variables to `choice`. Returns false if its owner thinks better of it. */
async function move(site: Site, state: IRunning, choice: Choice): Promise<boolean> {
  const { kernelId, link, session } = state;
  // A move can change the size alone. A kernel that is asleep wakes wherever its choice says.
  const elsewhere = changesGroups(link.choice, choice) || changesMounts(link.choice, choice);
  const size = elsewhere ? undefined : sizeOf(site, choice);
  if (!(await sleepSession(site, session, size))) {
    return false;
  }
  if (!size) {
    await site.feed.until(KERNELS, links => links[kernelId]?.session_id !== session.id);
  }
  await site.api.choose(kernelId, choice, !!size);
  return true;
}

/** Give a notebook another size. It asks before any variables are lost. */
export async function applyChoice(site: Site, panel: NotebookPanel, choice: Choice): Promise<void> {
  const { trans } = site;
  const { kernelId, link, asleep } = stateOf(site.feed, panel);
  if (!kernelId || !link) {
    return switchKernel(site, panel, choice);
  }
  const sameEnvironment = link.choice.environment === choice.environment;
  if (asleep && !sameEnvironment) {
    const why = trans.__('Variables cannot be taken to another environment.');
    if (!(await discardSnapshot(site, asleep, why))) {
      return;
    }
  }
  const running = await site.api.offer(kernelId, choice);
  const obstacle = running && (await resize(site, running, link.choice, choice));
  let restart = false;
  if (obstacle) {
    const session = await site.api.session(running); // The feed's may be seconds old.
    // After a death there are no variables to take along.
    const movable = sameEnvironment && !link.death && canSleep(session);
    const how = await askHow(site, panel.title.label, obstacle, movable);
    restart = how === 'restart';
    if (restart) {
      await site.api.choose(kernelId, choice, false);
    } else if (!(how && (await move(site, { kernelId, link, session }, choice)))) {
      return;
    }
  } else if (running) {
    await site.api.choose(kernelId, choice, true);
  }
  await Promise.all([keep(panel, choice), restart && panel.sessionContext.restartKernel()]);
}

/** Have a running kernel import these modules ahead, from its next restart on. */
export async function applyPreload(
  site: Site,
  panel: NotebookPanel,
  preload: string[]
): Promise<void> {
  const { kernelId, link } = stateOf(site.feed, panel);
  if (kernelId && link) {
    await site.api.choose(kernelId, { ...link.choice, preload }, true);
    // The size is left to whatever chooses it now.
    await keep(panel, { ...panel.context.model.getMetadata(METADATA_KEY), preload });
  }
}

async function keep(panel: NotebookPanel, choice: Choice): Promise<void> {
  // Unsaved work is the user's to save, and the choice will go with it.
  const save = !panel.context.model.dirty && panel.context.contentsModel?.writable;
  record(panel, choice);
  if (save) {
    await panel.context.save();
  }
}

function record(panel: NotebookPanel, choice: Choice): void {
  // Metadata is JSON, which has no undefined.
  panel.context.model.setMetadata(METADATA_KEY, JSON.parse(JSON.stringify(choice)));
}

async function switchKernel(site: Site, panel: NotebookPanel, choice: Choice): Promise<void> {
  const { trans } = site;
  const { context, sessionContext } = panel;
  const spec = scheduledSpec(site, context.model.defaultKernelLanguage);
  const question = trans.__(
    '%1 will be saved, and its kernel replaced by "%2". All variables will be lost.',
    panel.title.label,
    spec.display_name
  );
  const title = trans.__('Change Kernel?');
  if (sessionContext.hasNoKernel || (await site.confirm(title, question, trans.__('Change')))) {
    record(panel, choice);
    await context.save();
    await sessionContext.changeKernel({ name: spec.name });
  }
}

/** The same place and environment as `choice`, at a preset's size. */
export function withPreset(choice: Choice, preset: string): Choice {
  return { ...choice, preset, slots: undefined };
}

/** The next preset up, or else twice the memory. */
export function withMoreMemory(choice: Choice, had: Slots, presets: IPreset[]): Choice {
  const preset = roomierPreset(presets, had);
  const mem = typedBytes(2 * amount(had, 'mem'));
  const slots = { gpu: '0', ...typedSlots(had), mem };
  return preset ? withPreset(choice, preset.name) : { ...choice, preset: undefined, slots };
}

/** A session that only waits has nothing to lose, so its owner is not asked. */
export async function stopSession(site: Site, session: ISession, own = true): Promise<void> {
  const { trans } = site;
  const name = nameOf(session);
  const ofOne = own
    ? trans.__('Whatever %1 is running will end, and its variables will be lost.', name)
    : trans.__(
        '%1 belongs to %2. It will end, and its variables will be lost.',
        name,
        session.user
      );
  const question = session.array
    ? trans.__('Every job of %1 that waits or runs will end.', name)
    : ofOne;
  const harmless = own && !session.array && (session.status === 'PENDING' || isWaking(session));
  if (harmless || (await site.confirm(trans.__('Stop Session?'), question, trans.__('Stop')))) {
    await site.api.stop(session.id);
  }
}
