import hooks from 'eslint-plugin-react-hooks';
import typescript from 'typescript-eslint';

export default typescript.config(
  typescript.configs.recommended,
  hooks.configs['recommended-latest'],
  {
    rules: {
      curly: 'error',
      eqeqeq: 'error',
      'react-hooks/exhaustive-deps': 'error',
      // Names come from users, and must stay text.
      'no-restricted-syntax': [
        'error',
        'JSXAttribute[name.name="dangerouslySetInnerHTML"]',
        'MemberExpression[property.name=/^(inner|outer)HTML$/]'
      ]
    }
  }
);
