import { LabIcon } from '@jupyterlab/ui-components';

import cpu from '../style/icons/cpu.svg';
import gpu from '../style/icons/gpu.svg';
import sleep from '../style/icons/sleep.svg';
import slots from '../style/icons/slots.svg';

export const slotsIcon = new LabIcon({ name: 'jupyter-slots:slots', svgstr: slots });
export const sleepIcon = new LabIcon({ name: 'jupyter-slots:sleep', svgstr: sleep });

function cardIcons(name: string, svgstr: string): Record<'now' | 'wait', LabIcon> {
  return {
    now: new LabIcon({ name: `jupyter-slots:size-${name}`, svgstr }),
    wait: new LabIcon({ name: `jupyter-slots:size-${name}-wait`, svgstr })
  };
}

/** An icon's name is all that a stylesheet can know of a launcher card. */
export const cpuIcons = cardIcons('cpu', cpu);
export const gpuIcons = cardIcons('gpu', gpu);
