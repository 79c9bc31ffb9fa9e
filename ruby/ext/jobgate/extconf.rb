# frozen_string_literal: true

# `gem install` runs this, and then `make install` with the Makefile that it writes.

require 'rbconfig'

unless system('cargo', '--version', out: File::NULL)
  abort 'jobgate is written in Rust, and needs cargo to install: see https://rustup.rs'
end

mac = RUBY_PLATFORM.include?('darwin')
# Ruby's own symbols are found when it loads the extension. The linker of macOS has to be told so.
linking = '-- -C link-arg=-Wl,-undefined,dynamic_lookup' if mac

File.write('Makefile', <<~MAKE)
  CARGO_TARGET_DIR ?= $(CURDIR)/target
  export CARGO_TARGET_DIR
  export RUBY = #{RbConfig.ruby}
  sitearchdir = #{RbConfig::CONFIG['sitearchdir']}
  into = $(DESTDIR)$(sitearchdir)/jobgate

  all:
  \tcargo rustc --release --locked --lib #{linking}

  install:
  \tmkdir -p "$(into)"
  \tcp "$(CARGO_TARGET_DIR)/release/libjobgate_ruby.#{mac ? 'dylib' : 'so'}" "$(into)/native.#{RbConfig::CONFIG['DLEXT']}"
  \trm -rf target

  clean:
MAKE
