// What the extension registers with the editor.

const vscode = require("vscode");
const { describeAdapter } = require("./adapter");
const configuration = require("./configuration");
const { pickProcess } = require("./process-picker");
const { openSource } = require("./source-picker");
const { Stops } = require("./stops");
const { viewTensor } = require("./tensor-command");

/** @param {vscode.ExtensionContext} context */
function activate(context) {
  const { commands, debug } = vscode;
  const stops = new Stops();
  context.subscriptions.push(
    debug.registerDebugAdapterTrackerFactory("torchdbg", stops),
    debug.registerDebugAdapterDescriptorFactory("torchdbg", {
      createDebugAdapterDescriptor: describeAdapter,
    }),
    debug.registerDebugConfigurationProvider("torchdbg", {
      resolveDebugConfiguration: (_, given) =>
        configuration.chooseScript(context.workspaceState, given),
      resolveDebugConfigurationWithSubstitutedVariables: configuration.complete,
    }),
    debug.registerDebugConfigurationProvider(
      "torchdbg",
      { provideDebugConfigurations: () => configuration.DEFAULTS },
      vscode.DebugConfigurationProviderTriggerKind.Dynamic,
    ),
    commands.registerCommand("torchdbg.pickProcess", pickProcess),
    commands.registerCommand("torchdbg.openSource", openSource),
    commands.registerCommand("torchdbg.viewTensor", (clicked) => viewTensor(stops, clicked)),
    // A view has nothing to show in a new window, and its locked group would stay there empty.
    vscode.window.registerWebviewPanelSerializer("torchdbg.tensor", {
      deserializeWebviewPanel: async (panel) => panel.dispose(),
    }),
  );
}

module.exports = { activate };
