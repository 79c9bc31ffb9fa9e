# frozen_string_literal: true

module Jobgate
  # A Rack application that gives Prometheus the fleet's figures. It has no authentication of its own.
  module Metrics
    def self.call(_env)
      status, headers, body = Host.current.gate.request({ method: 'GET', target: '/metrics', headers: [] }, '',
                                                        show_args: false)
      [status, headers.to_h, [body]]
    rescue Unavailable => e
      [503, { 'content-type' => 'text/plain' }, ["#{e.message}\n"]]
    end
  end
end
