// core-js-pure comes with no types.
declare module "core-js-pure/stable/*" {
  const global: unknown;
  export default global;
}
