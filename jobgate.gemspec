# frozen_string_literal: true

# The gem is in ruby/. This file is here because the gem carries the Rust library, which it compiles.
Gem::Specification.new do |gem|
  gem.name = 'jobgate'
  gem.version = File.read(File.join(__dir__, 'ruby/ext/jobgate/Cargo.toml'))[/^version = "(.+)"/, 1]
  gem.summary = 'Fleet-wide concurrency limits, rates, pauses and defer flags for Sidekiq'
  gem.authors = ['The jobgate authors']
  gem.licenses = %w[MIT Apache-2.0]
  gem.required_ruby_version = '>= 3.1'
  gem.requirements = ['Rust 1.95 or later, with cargo', 'libclang']
  gem.metadata['rubygems_mfa_required'] = 'true'

  gem.require_paths = ['ruby/lib']
  gem.bindir = 'ruby/exe'
  gem.executables = ['jobgate']
  gem.extensions = ['ruby/ext/jobgate/extconf.rb']
  # Cargo reads no manifest whose tests, examples or benchmarks are missing.
  rust = %w[Cargo.{toml,lock} build.rs {src,lua}/**/* {benches,examples,tests}/{*,*/main}.rs]
  ruby = %w[ruby/exe/* ruby/{lib,sig}/**/*.{rb,rbs} ruby/ext/jobgate/{Cargo.toml,extconf.rb,src/*.rs}]
  gem.files = Dir.glob([*rust, *ruby, 'LICENSE-*', 'README.md', 'docs/*.md'], base: __dir__)
                 .select { |path| File.file?(File.join(__dir__, path)) }

  gem.add_dependency 'sidekiq', '>= 6.4', '< 9'
end
