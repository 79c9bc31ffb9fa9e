# frozen_string_literal: true

require 'openssl'
require_relative 'support'

# The gate pushes wherever Sidekiq can.
class ConnectionTest < FleetTest
  def test_a_password_a_database_and_a_socket
    redis = TestRedis.new('--requirepass', 'p@ss w/rd', '--unixsocket', "#{@folder}/redis.sock")
    assert_pushes "{ password: 'p@ss w/rd', url: '#{redis.url}/2' }"
    assert_pushes "{ password: 'p@ss w/rd', path: '#{@folder}/redis.sock', db: 4 }"
  end

  def test_with_no_url_the_state_is_in_sidekiqs_own_redis
    port = TCPServer.open('127.0.0.1', 0) { |probe| probe.addr[1] }
    certificate, key = write_certificate
    redis = TestRedis.new('--requirepass', 'p@ss w/rd', '--unixsocket', "#{@folder}/redis.sock",
                          '--tls-port', port.to_s, '--tls-cert-file', certificate, '--tls-key-file', key,
                          '--tls-auth-clients', 'no')
    ["url: '#{redis.url}/2'", "path: '#{@folder}/redis.sock', db: 4",
     "url: 'rediss://127.0.0.1:#{port}/5', ssl_params: { verify_mode: 0 }"].each do |place|
      assert_pushes "{ password: 'p@ss w/rd', #{place} }", "exit! if Board.call('KEYS', '*:group:*').empty?", url: false
    end
  end

  def test_with_no_url_a_setting_that_no_url_can_give_is_an_error
    pool = Sidekiq::RedisConnection.create(url: 'rediss://127.0.0.1:1', ssl_params: { ca_path: @folder })
    assert_match(/ca_path/, assert_raises(Jobgate::InvalidSetting) { Jobgate.const_get(:RedisUrl).of(pool) }.message)
  end

  def test_a_namespace
    skip 'Sidekiq 7 has no namespaces' if Sidekiq::VERSION >= '7'
    assert_pushes "{ url: '#{QUEUE.url}', namespace: 'shop' }"
    assert_equal 1, Board.call('LLEN', 'shop:queue:default')
  end

  def test_a_password_that_rotates
    redis = TestRedis.new('--requirepass', 'first')
    # redis-rb 4 takes no function, so there the application changes its client's options.
    password = Sidekiq::VERSION >= '7' ? "->(_) { $password || 'first' }" : "'first'"
    assert_pushes "{ url: '#{redis.url}', size: 1, password: #{password} }", <<~RUBY
      Board.call('CONFIG', 'SET', 'requirepass', $password = 'second')
      Sidekiq.redis { _1._client.options[:password] = $password } if Sidekiq::VERSION < '7'
      Board.call('CLIENT', 'KILL', 'TYPE', 'normal', 'SKIPME', 'no')
    RUBY
  end

  def test_tls_with_a_folder_of_authorities_and_a_client_certificate
    port = TCPServer.open('127.0.0.1', 0) { |probe| probe.addr[1] }
    certificate, key = write_certificate
    TestRedis.new('--tls-port', port.to_s, '--tls-cert-file', certificate, '--tls-key-file', key,
                  '--tls-ca-cert-file', certificate)
    assert_pushes <<~RUBY
      { url: 'rediss://127.0.0.1:#{port}',
        ssl_params: { ca_path: '#{@folder}', cert: OpenSSL::X509::Certificate.new(File.read('#{certificate}')),
                      key: OpenSSL::PKey.read(File.read('#{key}')) } }
    RUBY
  end

  def test_a_sentinel
    assert_pushes_under_sentinel { |port| [['--port', port], ''] }
  end

  def test_a_sentinel_with_tls_before_a_primary_without
    skip 'redis-rb 4 cannot do that' if Sidekiq::VERSION < '7'
    certificate, key = write_certificate
    tls = ['--tls-cert-file', certificate, '--tls-key-file', key, '--tls-auth-clients', 'no']
    assert_pushes_under_sentinel do |port|
      [['--port', '0', '--tls-port', port, *tls], "ssl: true, ssl_params: { ca_file: '#{certificate}' }"]
    end
  end

  def test_the_redis_client_adapter_of_sidekiq_six
    skip 'only Sidekiq 6.5 has that choice' unless Sidekiq::VERSION.start_with?('6.5')
    assert_pushes "(Sidekiq::RedisConnection.adapter = :redis_client; { url: '#{QUEUE.url}' })"
  end

  def test_a_push_whose_reply_is_lost_is_not_sent_again
    proxy = TCPServer.new('127.0.0.1', 0)
    accepting = Thread.new { loop { lose_replies_to_pushes(proxy.accept) } }
    assert_pushes "{ url: 'redis://127.0.0.1:#{proxy.addr[1]}' }", <<~RUBY
      Single.perform_async
      failure = (Jobgate.shutdown rescue $!)
      exit!(failure.is_a?(Jobgate::Error))
    RUBY
    assert_equal 1, queued.size
  ensure
    accepting.kill
    proxy.close
  end

  def test_a_connection_to_a_demoted_primary_is_replaced_before_a_push
    servers = Array.new(2) { TestRedis.new('--dir', @folder, '--unixsocket', "#{@folder}/#{_1}.sock") }
    File.symlink("#{@folder}/0.sock", "#{@folder}/primary.sock")
    assert_pushes "{ path: '#{@folder}/primary.sock', size: 1 }", <<~RUBY
      Board.call('REPLICAOF', '127.0.0.1', #{servers.last.port})
      File.rename('#{@folder}/1.sock', '#{@folder}/primary.sock')
    RUBY
  ensure
    servers.each(&:stop)
  end

  def test_queue_url_gives_the_gate_a_connection_of_its_own
    Jobgate.configure { |gate| gate.queue_url = "#{QUEUE.url}/5" }
    Single.perform_async
    pool = Sidekiq::RedisConnection.create(url: "#{QUEUE.url}/5")
    assert(wait_until('it is pushed there') { pool.with { |redis| redis.call('LLEN', 'queue:default') } == 1 })
  ensure
    Jobgate.configure { |gate| gate.queue_url = nil }
  end

  private

  # In a process with these options for Sidekiq's Redis, of two jobs under a limit of 1, one is queued.
  def assert_pushes(options, once_connected = nil, url: true)
    pid = start(*ruby(<<~RUBY), 'REDIS_URL' => nil)
      require 'openssl'
      require "#{__dir__}/jobs"
      Sidekiq.configure_client { _1.redis = #{options} }
      Jobgate.configure { |gate| gate.prefix = '#{SecureRandom.hex(4)}' }
      Jobgate.configure { |gate| gate.url = ENV['JOBGATE_URL'] } if #{url}
      Jobgate.status
      #{once_connected}
      2.times { Single.perform_async }
      Jobgate.shutdown
      exit Sidekiq.redis { _1.llen('queue:default') } == 1
    RUBY
    assert_predicate stop(pid, 0), :success?, options
  end

  # The block gives the Sentinel's options for a port, and what Sidekiq must know besides its address.
  def assert_pushes_under_sentinel
    port = TCPServer.open('127.0.0.1', 0) { |probe| probe.addr[1] }
    options, extras = yield port.to_s
    File.write("#{@folder}/sentinel.conf", "sentinel monitor shop 127.0.0.1 #{QUEUE.port} 1\n")
    start('redis-server', "#{@folder}/sentinel.conf", '--sentinel', '--bind', '127.0.0.1', *options)
    wait_until('the Sentinel listens') { TestRedis.listening?(port) }
    sentinel = "{ host: '127.0.0.1', port: #{port}, #{extras} }"
    assert_pushes "{ url: 'redis://shop/0', name: 'shop', sentinels: [#{sentinel}] }", url: !extras.empty?
  end

  # Passes a client's commands on to Sidekiq's Redis, and hangs up on it when a push has been answered.
  def lose_replies_to_pushes(client)
    Thread.new do
      TCPSocket.open('127.0.0.1', QUEUE.port) do |server|
        pushed = false
        loop do
          if IO.select([client, server]).first.include?(client)
            pushed |= client.readpartial(65_536).tap { server.write(_1) }.match?(/lpush/i)
          else
            pushed ? break : client.write(server.readpartial(65_536))
          end
        end
      end
    rescue EOFError, SystemCallError
      nil
    ensure
      client.close
    end
  end

  # It signs itself, and is under the name by which OpenSSL finds it in a folder.
  def write_certificate
    key = OpenSSL::PKey::EC.generate('prime256v1')
    name = OpenSSL::X509::Name.parse('/CN=test')
    certificate = OpenSSL::X509::Certificate.new
    { version: 2, serial: 1, subject: name, issuer: name, public_key: key, not_before: Time.now - 60,
      not_after: Time.now + 3600 }.each { |field, value| certificate.public_send("#{field}=", value) }
    certificate.add_extension(OpenSSL::X509::ExtensionFactory.new.create_extension('subjectAltName', 'IP:127.0.0.1'))
    certificate.sign(key, 'SHA256')
    { format('%08x.0', name.hash) => certificate, 'key.pem' => key }.map do |file, content|
      "#{@folder}/#{file}".tap { |path| File.write(path, content.to_pem) }
    end
  end
end
