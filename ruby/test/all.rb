# frozen_string_literal: true

# Runs every test, after `scripts/gem --debug`: ruby -Iruby/lib ruby/test/all.rb

Dir.glob('*_test.rb', base: __dir__).each { |file| require_relative file }
