// What the extension registers with the editor.

const vscode = require("vscode");
const { describeAdapter } = require("./adapter");
const configuration = require("./configuration");
const { pickProcess } = require("./process-picker");
const { openSource } = require("./source-picker");

/** @param {vscode.ExtensionContext} context */
function activate(context) {
  const { commands, debug } = vscode;
  context.subscriptions.push(
    debug.registerDebugAdapterDescriptorFactory("torchdbg", {
      createDebugAdapterDescriptor: describeAdapter,
    }),
    debug.registerDebugConfigurationProvider("torchdbg", {
      resolveDebugConfiguration: configuration.fillEmpty,
      resolveDebugConfigurationWithSubstitutedVariables: configuration.complete,
    }),
    debug.registerDebugConfigurationProvider(
      "torchdbg",
      { provideDebugConfigurations: () => configuration.DEFAULTS },
      vscode.DebugConfigurationProviderTriggerKind.Dynamic,
    ),
    commands.registerCommand("torchdbg.pickProcess", pickProcess),
    commands.registerCommand("torchdbg.openSource", openSource),
  );
}

module.exports = { activate };
