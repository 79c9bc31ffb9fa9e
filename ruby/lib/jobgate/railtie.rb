# frozen_string_literal: true

module Jobgate
  # Installs the gem in a Rails application that never calls Jobgate.configure, and follows its reloading.
  class Railtie < Rails::Railtie
    # Until then, an initializer may yet say where the state Redis is.
    config.after_initialize { Setup.install(Setup.config) }

    initializer('jobgate.reloading') { |app| app.reloader.after_class_unload { Rules.note_unloading } }
  end
  private_constant :Railtie
end
