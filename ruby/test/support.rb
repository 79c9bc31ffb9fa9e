# frozen_string_literal: true

# Rails has a plugin, which would load a part of Rails into every test.
ENV['MT_NO_PLUGINS'] = '1'

require 'minitest/autorun'
require 'socket'
require 'stringio'
require 'tmpdir'
require 'sidekiq/api'
require 'sidekiq/scheduled'
require_relative 'jobs'

# A throwaway redis-server on loopback.
class TestRedis
  attr_reader :port

  def initialize(*options)
    @port = TCPServer.open('127.0.0.1', 0) { |probe| probe.addr[1] }
    @options = options
    start
    Minitest.after_run { stop }
  end

  def url = "redis://127.0.0.1:#{port}"

  def start
    @pid = spawn('redis-server', '--bind', '127.0.0.1', '--port', port.to_s, '--save', '', *@options, out: File::NULL)
    Timeout.timeout(20) { sleep(0.01) until TestRedis.listening?(port) }
  end

  def stop
    return unless @pid

    Process.kill(:KILL, @pid)
    Process.wait(@pid)
    @pid = nil
  end

  def frozen
    Process.kill(:STOP, @pid)
    yield
  ensure
    Process.kill(:CONT, @pid)
  end

  def self.listening?(port)
    TCPSocket.open('127.0.0.1', port) { true }
  rescue Errno::ECONNREFUSED
    false
  end
end

# Each test has an empty queue and a prefix of its own. This process is the producer.
class FleetTest < Minitest::Test
  QUEUE = TestRedis.new
  STATE = TestRedis.new
  ENV['REDIS_URL'] = QUEUE.url
  ENV.delete('REDIS_PROVIDER')
  SIDEKIQ = Sidekiq.respond_to?(:default_configuration) ? Sidekiq.default_configuration : Sidekiq
  RULES = Jobgate.const_get(:Rules)
  LOG = StringIO.new
  SIDEKIQ.logger = Logger.new(LOG)

  def setup
    @rules = RULES.instance_variables.to_h { |name| [name, RULES.instance_variable_get(name).clone] }
    @processes = []
    @folder = Dir.mktmpdir
    @prefix = SecureRandom.hex(4)
    Board.call('FLUSHALL')
    configure
  end

  def teardown
    @processes.dup.each { |pid| stop(pid, :KILL) }
    # A job that this test's gate has yet to push would otherwise land in the next test's queue.
    Jobgate.const_get(:Host).current.disconnect
    # Each gate declares every rule, so the rules of earlier tests would slow the later ones.
    @rules.each { |name, value| RULES.instance_variable_set(name, value) }
    Dir.glob("#{@folder}/*.log").each { |log| warn File.read(log) } unless passed?
    FileUtils.remove_entry(@folder)
  end

  private

  def configure(**settings)
    @url = settings.fetch(:url, STATE.url)
    defaults = { url: @url, prefix: @prefix, rules_file: nil, timeout: 10, patience: nil, lease: nil }
    Jobgate.configure { |gate| defaults.merge(settings).each { |name, value| gate.public_send("#{name}=", value) } }
  end

  def use_rules(toml)
    File.write("#{@folder}/rules.toml", toml)
    configure(rules_file: "#{@folder}/rules.toml")
  end

  # A class that is loaded after the gate may have started.
  def job_class(name, parent = Plain, **settings)
    Object.const_set(name, Class.new(parent) do
      include Jobgate::Job
      jobgate(**settings)
    end)
  end

  def wait_until(what)
    deadline = Time.now + 30
    until (result = yield)
      flunk "not within 30 s: #{what}" if Time.now > deadline
      sleep(0.01)
    end
    result
  end

  def counts(name) = Jobgate.scope(name).status.values_at('parked', 'ready', 'running')

  def wait_for_counts(name, *expected) = wait_until("#{name} has #{expected}") { counts(name) == expected }

  def queued = Board.call('LRANGE', 'queue:default', 0, -1).reverse.map { |json| JSON.parse(json) }

  # As a producer without the gem does.
  def push_raw(worker, *args, **fields)
    job = { class: worker, args:, queue: 'default', retry: true, jid: SecureRandom.hex(12), created_at: Time.now.to_f }
    Board.call('LPUSH', 'queue:default', JSON.generate(job.merge(fields).compact))
    job[:jid]
  end

  def fetch = JSON.parse(wait_until('a job is queued') { Board.call('RPOP', 'queue:default') })

  # Takes the next job through the server chain, on this thread. A block runs in place of the job.
  def work(job = fetch)
    instance = Object.const_get(job['class']).new.tap { |it| it.jid = job['jid'] }
    SIDEKIQ.server_middleware.invoke(instance, job, 'default') do
      block_given? ? yield(job) : instance.perform(*job['args'])
    end
  end

  # Works until the class has no job left, in the gate, on the queue or in the schedule.
  def drain(name)
    wait_until("#{name} has no job left") do
      make_due('schedule') if Board.call('ZCARD', 'schedule').positive?
      next counts(name).sum.zero? if queued.empty?

      work
      false
    end
  end

  def with_middleware(middleware)
    SIDEKIQ.server_middleware.add(middleware)
    yield
  ensure
    SIDEKIQ.server_middleware.remove(middleware)
  end

  # Does what Sidekiq's poller does once everything in the set is due.
  def make_due(set)
    Board.call('ZADD', set, 0, wait_until("#{set} has a job") { Board.call('ZRANGE', set, 0, -1).first })
    Sidekiq::Scheduled::Enq.new(*([SIDEKIQ] unless SIDEKIQ == Sidekiq)).enqueue_jobs
  end

  def ruby(code, *arguments) = [RbConfig.ruby, '-I', File.expand_path('../lib', __dir__), '-e', code, '--', *arguments]

  def start(*command, out: nil, **env)
    log = ["#{@folder}/processes.log", 'a']
    spawn({ 'JOBGATE_URL' => @url, **env }, *command, out: out || log, err: log).tap { |pid| @processes << pid }
  end

  def sidekiq(lease: 30, deadline: 25, env: {})
    command = ruby('require "sidekiq/cli"; cli = Sidekiq::CLI.instance; cli.parse; cli.run',
                   '-r', "#{__dir__}/jobs.rb", '-c', '2', '-t', deadline.to_s)
    pid = start(*command, 'TEST_PREFIX' => @prefix, 'TEST_LEASE' => lease.to_s, **env)
    wait_until('Sidekiq starts') { Board[:startup].include?(pid) }
    pid
  end

  def stop(pid, signal)
    Process.kill(signal, pid)
    wait_until('the process ends') { Process.wait2(pid, Process::WNOHANG) }.last.tap { @processes.delete(pid) }
  end
end
