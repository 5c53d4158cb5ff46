import { INotebookModel } from '@jupyterlab/notebook';

const NAME = String.raw`[\p{ID_Continue}.]+`;
const IMPORT = new RegExp(String.raw`^import\s+(${NAME}.*)$`, 'u');
const FROM = new RegExp(String.raw`^from\s+(${NAME})\s+import\b(.*)$`, 'u');
/** Lines that change nothing that a later import could see. */
const HARMLESS =
  /^(%(matplotlib\s+inline|load_ext\s+autoreload|autoreload\b.*|config\s+Inline.*))?$/;
const MOST_READ = 20_000;

/**
 * The modules that a notebook imports before it does anything else, in order.
 *
 * `from a import b` gives both `a` and `a.b`, which may be no module.
 */
export function leadingImports(notebook: INotebookModel): string[] {
  const names = new Set<string>();
  for (const { type, sharedModel } of notebook.cells) {
    for (const statement of type === 'code' ? statements(sharedModel.getSource()) : []) {
      const found = importsOf(statement);
      if (!found) {
        return [...names];
      }
      found.forEach(name => names.add(name));
    }
  }
  return [...names];
}

function statements(source: string): string[] {
  return source
    .slice(0, MOST_READ)
    .replace(/^\s*("""[^]*?"""|'''[^]*?''')/, '')
    .replace(/#.*/g, '')
    .replace(/\\\r?\n/g, ' ')
    .replace(/\([^()]*\)/g, names => names.replace(/\s/g, ' '))
    .split(/[\n;]/)
    .map(statement => statement.trim());
}

function importsOf(statement: string): string[] | null {
  const listed = (text = '') =>
    text
      .replace(/[()*]/g, '')
      .split(',')
      .flatMap(each => each.match(/\S+/) ?? []);
  const [plain, from] = [IMPORT.exec(statement), FROM.exec(statement)];
  if (from) {
    return [from[1]!, ...listed(from[2]).map(name => `${from[1]}.${name}`)];
  }
  return plain ? listed(plain[1]) : HARMLESS.test(statement) ? [] : null;
}
