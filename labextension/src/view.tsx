import { ReactWidget } from '@jupyterlab/ui-components';
import { ISignal } from '@lumino/signaling';
import React, { createContext, useContext, useEffect, useReducer } from 'react';

import { IReading, Topic } from './feed';
import { Site } from './site';

const Context = createContext<{ site: Site; visible: boolean } | null>(null);

/** A widget whose components can use the hooks below. While hidden, it watches no topic. */
export class View extends ReactWidget {
  constructor(
    private readonly _site: Site,
    private readonly _content: React.ReactElement
  ) {
    super();
    this.addClass('jp-Slots');
  }

  protected render(): React.ReactElement {
    const value = { site: this._site, visible: this.isVisible };
    return <Context.Provider value={value}>{this._content}</Context.Provider>;
  }

  protected onAfterShow(): void {
    this.update();
  }

  protected onAfterHide(): void {
    this.update();
  }
}

export function useSite(): Site {
  return useContext(Context)!.site;
}

/** Render again whenever `signal` fires. */
export function useSignal(signal: ISignal<unknown, unknown> | undefined): void {
  const [, render] = useReducer((count: number) => count + 1, 0);
  useEffect(() => {
    const slot = () => render();
    signal?.connect(slot);
    slot(); // It may have fired between the render and this effect.
    return () => void signal?.disconnect(slot);
  }, [signal]);
}

export function useTopic<T>(topic: Topic<T>): IReading<T> {
  const { site, visible } = useContext(Context)!;
  useEffect(() => {
    const watch = visible ? site.feed.watch(topic) : undefined;
    return () => watch?.dispose();
  }, [site, topic, visible]);
  return React.useSyncExternalStore(
    React.useCallback(
      notify => {
        const slot = () => notify();
        site.feed.changed.connect(slot);
        return () => site.feed.changed.disconnect(slot);
      },
      [site]
    ),
    () => site.feed.get(topic)
  );
}
