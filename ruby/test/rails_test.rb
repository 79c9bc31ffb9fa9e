# frozen_string_literal: true

require 'net/http'
require 'open3'
require 'sqlite3'
require_relative 'browser'
require_relative 'support'

# Each test has a copy of the application in shop/.
class RailsTest < FleetTest
  include Browser

  def setup
    super
    FileUtils.cp_r("#{__dir__}/shop/.", @folder)
    configure(url: QUEUE.url, prefix: nil)
  end

  def test_under_puma_jobs_and_mail_are_limited_and_the_tab_steers_them
    in_application(<<~RUBY)
      ActiveRecord::Base.connection.create_table(:accounts) { _1.string(:name) && _1.integer(:cap, :syncs, default: 0) }
      Account.create!(name: 'acme', cap: 1)
    RUBY
    port = TCPServer.open('127.0.0.1', 0) { |probe| probe.addr[1] }
    start(*ruby('load Gem.bin_path("puma", "puma")', '-b', "tcp://127.0.0.1:#{port}", '-e', 'production', '--dir',
                @folder))
    wait_until('Puma listens') { TestRedis.listening?(port) }
    http = Net::HTTP.new('127.0.0.1', port)
    3.times { assert_equal '202', http.post('/accounts/1/sync', '').code }
    ['SyncAccount', 'NewsMailer#digest'].each { |name| wait_for_counts name, 2, 1, 0 }
    assert_includes http.get('/metrics').body, 'jobgate_parked_jobs{group="SyncAccount"} 2'
    assert_equal '401', http.get('/sidekiq/jobgate').code

    in_browser do |browser|
      browser.get("http://ada:sesame@127.0.0.1:#{port}/sidekiq")
      %w[Jobgate SyncAccount].each { |link| wait_until(link) { browser.find_elements(link_text: link).first }.click }
      wait_until('the form') { browser.find_elements(xpath: '//summary[.="Pause"]').first }.click
      browser.find_element(css: '#pause-form [name=why]').send_keys('the API is down', :enter)
      wait_for_counts 'SyncAccount', 3, 0, 0
      wait_until('the page shows it') { browser.page_source.include?('Unpause') }
      browser.find_element(link_text: 'Sidekiq').click
      wait_until('it is back in Sidekiq') { browser.title.include?('Sidekiq') }
    end
    assert_equal ['ada', 'the API is down'], Jobgate.command(:changes, json: true).first.values_at('who', 'why')

    Jobgate.scope('SyncAccount').unpause
    start(*ruby('require "sidekiq/cli"; Dir.chdir(ARGV.shift); Sidekiq::CLI.instance.tap(&:parse).run', @folder,
                '-e', 'production', '-c', '2'))
    ['SyncAccount', 'NewsMailer#digest'].each { |name| wait_for_counts name, 0, 0, 0 }
    assert_equal 3, File.read("#{@folder}/tmp/mails/acme@example.com").scan('To: acme').size
    assert_equal 3, SQLite3::Database.new("#{@folder}/shop.sqlite3").get_first_value('SELECT syncs FROM accounts')
  end

  def test_in_development_controls_load_their_classes_and_a_reloaded_rule_replaces_the_old_one
    File.write("#{@folder}/app/jobs/export.rb", 'class Export < Charge; end')
    assert_equal <<~TEXT, in_application(<<~'RUBY')
      Charge is in billing
      limit 1: 1 queued
      limit 3: 3 queued
      limit 1: 1 queued
      no rule: 5 queued
    TEXT
      Jobgate.scope('Charge').pause
      puts "Charge is in #{Jobgate.status['groups'].find { _1['workers'].any? { |w| w['name'] == 'Charge' } }['name']}"
      [1, 3, 1, nil].each do |limit|
        rule = "include Jobgate::Job; jobgate key: '{0}', key_limit: #{limit}" if limit
        File.write('app/jobs/export.rb', "class Export; include Sidekiq::Job; #{rule}; end")
        Rails.application.reloader.reload!
        key = SecureRandom.hex
        5.times { Export.perform_async(key) }
        queued = Sidekiq.redis { _1.lrange('queue:default', 0, -1) }.grep(/#{key}/).size
        puts "#{limit ? "limit #{limit}" : 'no rule'}: #{queued} queued"
      end
    RUBY
  end

  def test_a_precompiled_gem_needs_no_rust_and_no_initializer_and_has_the_program
    FileUtils.rm("#{@folder}/config/initializers/jobgate.rb")
    File.write("#{@folder}/app/jobs/charge.rb",
               'class Charge; include Sidekiq::Job, Jobgate::Job; jobgate limit: 1; end')
    File.write("#{@folder}/Gemfile", <<~RUBY)
      %w[railties actionmailer activerecord sqlite3].each { gem _1 }
      gem 'jobgate', path: 'vendor/jobgate'
    RUBY
    succeed({}, "#{__dir__}/../package", '.')
    succeed({}, 'gem', 'unpack', *Dir.glob("#{@folder}/*.gem"), '--target', 'vendor/jobgate')

    # No compiler of any kind is on this path.
    FileUtils.mkdir("#{@folder}/bin")
    ['ruby', File.basename(RbConfig.ruby)].uniq.each { |name| File.symlink(RbConfig.ruby, "#{@folder}/bin/#{name}") }
    env = { 'PATH' => "#{@folder}/bin", 'GEM_HOME' => "#{@folder}/gems", 'RUBYLIB' => nil }
    bundle = [RbConfig.ruby, '-e', 'load Gem.bin_path("bundler", "bundle")']
    succeed(env, *bundle, 'install', '--local')
    succeed(env, *bundle, 'exec', 'ruby', '-e', 'require "./config/environment"; 3.times { Charge.perform_async }')
    status = JSON.parse(succeed(env, *bundle, 'exec', 'jobgate', 'status', '--json'))
    assert_equal [2, 1], status.values_at('parked', 'ready')
  end

  private

  def in_application(code) = succeed({}, *ruby("require './config/environment'; Sidekiq.logger.level = :warn; #{code}"))

  def succeed(env, *command)
    out, err, status = Open3.capture3(env, *command, chdir: @folder)
    assert_predicate status, :success?, "#{out}#{err}"
    out
  end
end
