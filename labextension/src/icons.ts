import { LabIcon } from '@jupyterlab/ui-components';

import cpu from '../style/icons/cpu.svg';
import gpu from '../style/icons/gpu.svg';
import slots from '../style/icons/slots.svg';

export const slotsIcon = new LabIcon({ name: 'jupyter-slots:slots', svgstr: slots });
export const cpuIcon = new LabIcon({ name: 'jupyter-slots:cpu', svgstr: cpu });
export const gpuIcon = new LabIcon({ name: 'jupyter-slots:gpu', svgstr: gpu });
